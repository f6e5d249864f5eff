"""`evaluate`, against figures worked out another way."""

import tracemalloc

import nncf
import numpy as np
import pytest
import torch
from optimum.intel import OVModelForCausalLM
from scipy.special import softmax
from scipy.stats import entropy, sem
from transformers import AutoTokenizer

from wcompress import INT4_ASYM, Dataset, WcompressError, compress_weights, evaluate
from wcompress.data.tokens import builtin_passages
from wcompress.evaluation.metrics import Divergence

from ..graphs import CORE, EXACT, gaussian, linear, relative_error, run, stack

F32 = {**EXACT, "KV_CACHE_PRECISION": "f32"}


@pytest.fixture(scope="module")
def pair(exported):
    original = exported("qwen3")
    return original, compress_weights(CORE.read_model(original / "openvino_model.xml"), mode=INT4_ASYM, effort="fast")


def test_the_running_measures_equal_those_of_all_the_data():
    original = 3 * gaussian(20, 70, 30)
    changed, following = original + 0.3 * gaussian(20, 70, 30, seed=1), original.argmax(-1)
    divergence = Divergence()
    for sequence in zip(original, changed, following, strict=True):
        divergence.add(*sequence)
    result, kl = divergence.result(), entropy(softmax(original, -1), softmax(changed, -1), axis=-1)
    assert (result.kl, result.kl_standard_error) == pytest.approx((kl.mean(), sem(kl.mean(1))), rel=1e-3)
    assert result.kl_p99 == pytest.approx(np.quantile(kl, 0.99), rel=0.02)
    assert result.top1_agreement == (changed.argmax(-1) == following).mean()
    assert result.original_perplexity == pytest.approx(np.exp(-np.log(softmax(original, -1).max(-1)).mean()), rel=1e-4)


def test_a_language_model_agrees_with_optimums_own_logits(pair, tmp_path):
    text = "\n".join(builtin_passages("evaluation"))
    (tmp_path / "text.txt").write_text(text)
    result = evaluate(*pair, dataset=tmp_path / "text.txt", samples=2, tokens=100)

    ids = AutoTokenizer.from_pretrained(pair[0])(text).input_ids
    windows, model = torch.tensor([ids[:100], ids[-100:]]), OVModelForCausalLM.from_pretrained(pair[0], ov_config=F32)

    def log_probabilities():
        return model(input_ids=windows, attention_mask=torch.ones_like(windows)).logits[:, :-1].log_softmax(-1)

    p = log_probabilities()
    compress_weights(model, mode=INT4_ASYM, effort="fast")
    q = log_probabilities()
    assert result.predictions.kl == pytest.approx((p.exp() * (p - q)).sum(-1).mean().item(), rel=1e-3)
    assert result.predictions.compressed_perplexity == pytest.approx(
        (-q.gather(-1, windows[:, 1:, None])).mean().exp().item(), rel=1e-3
    )
    assert result.original_bytes == (pair[0] / "openvino_model.bin").stat().st_size > 4 * result.compressed_bytes
    assert [timing.original_ms > 0 < timing.compressed_ms for timing in result.latency] == [True, True]


@pytest.mark.slow
def test_with_no_dataset_it_samples_repeatably_and_takes_nncfs_output(pair):
    theirs = nncf.compress_weights(
        CORE.read_model(pair[0] / "openvino_model.xml"), mode=nncf.CompressWeightsMode.INT4_ASYM
    )
    first, second = (evaluate(pair[0], model, samples=3, tokens=40) for model in (pair[1], theirs))
    assert first.data == "the original model's answers in the built-in chats"
    assert first.predictions == second.predictions
    assert first.predictions.tokens >= 3 * 20
    assert first.predictions.kl > 0 == evaluate(pair[0], pair[0], samples=1, tokens=8).predictions.kl


def test_padding_is_left_out(pair):
    ids = np.arange(5, 25)[None]
    padded = {"input_ids": np.pad(ids, ((0, 0), (6, 0))), "attention_mask": np.pad(np.ones_like(ids), ((0, 0), (6, 0)))}
    assert evaluate(*pair, dataset=[padded]).predictions == evaluate(*pair, dataset=[{"input_ids": ids}]).predictions


@pytest.mark.slow
def test_memory_does_not_grow_with_the_text(pair, monkeypatch):
    monkeypatch.setattr("wcompress.evaluation.sequences._ROUND_TOKENS", 600)

    def peak(samples):
        tracemalloc.start()
        dataset = ({"input_ids": np.arange(200)[None]} for _ in range(samples))
        evaluate(*pair, samples=samples, tokens=200, dataset=dataset, quick=True)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(24) < 1.2 * peak(3)


def test_other_models_get_output_error_and_cosine_similarity():
    original, x = linear(gaussian(64, 256)), gaussian(16, 256)
    changed = compress_weights(original.clone(), mode=INT4_ASYM, all_layers=True)
    (output,) = evaluate(original, changed, dataset=Dataset([x], lambda item: {"x": item})).outputs
    a, b = run(original, [x])[0].ravel(), run(changed, [x])[0].ravel()
    assert output.relative_error == pytest.approx(relative_error(b, a), rel=1e-4)
    assert output.cosine_similarity == pytest.approx(a @ b / np.linalg.norm(a) / np.linalg.norm(b), rel=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset": []}, "is empty"),
        ({"dataset": ["", " "]}, "holds no text"),
        ({"dataset": [{"pixels": np.zeros(3)}]}, "item has pixels, and the model takes input_ids"),
        ({"tokens": 1000}, "at most 256 tokens"),
        ({"samples": 0}, "samples must be"),
        ({"device": "TPU"}, "no device"),
    ],
)
def test_bad_arguments_are_named(pair, options, message):
    with pytest.raises(WcompressError, match=message):
        evaluate(*pair, **options)


def test_models_that_cannot_be_compared(pair):
    model = linear(gaussian(8, 16))
    for other, options, message in (
        (model, {}, "works in place"),
        (stack(), {}, "do not match"),
        (linear(gaussian(9, 16)), {}, "do not match"),
        (linear(gaussian(8, 16) * np.inf), {}, "compressed model gives NaN"),
        (model.clone(), {"dataset": ["text"]}, "holds text, and the model takes neither"),
    ):
        with pytest.raises(WcompressError, match=message):
            evaluate(model, other, **options)
