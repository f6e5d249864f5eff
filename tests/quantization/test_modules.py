"""GPTQ on Torch modules goes layer by layer, and `evaluate` takes the result."""

import numpy as np
import pytest
import torch
from torch import nn

from wcompress import INT4_ASYM, WcompressError, compress_weights, evaluate
from wcompress.frameworks.torch.target import ModuleTarget
from wcompress.quantization.calibration.matrices import matrix_of
from wcompress.quantization.calibration.module_observer import ModuleObserver
from wcompress.quantization.calibration.replay import blocks_of

from ..checkpoints import small_tokenizer
from ..frameworks.test_torch_modules import language_model
from ..graphs import stack
from .test_calibration import report_of

IDS = torch.randint(3, 300, (48, 64), generator=torch.Generator().manual_seed(0))


class Skipping(nn.Module):
    """Its last layer reads the first block's output too."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.blocks, self.last = nn.ModuleList(nn.Linear(64, 64) for _ in range(4)), nn.Linear(64, 64)

    def forward(self, x):
        outputs = [x := block(x).relu_() for block in self.blocks]
        return self.last(x + outputs[0])


@pytest.mark.parametrize(("kind", "replays"), [("llama", True), ("gpt2", True), ("skipping", False)])
def test_each_layer_sees_what_the_rounded_layers_before_it_give(kind, replays):
    build = Skipping if kind == "skipping" else lambda: language_model(kind)
    items = [torch.randn(256, 64)] if kind == "skipping" else [{"input_ids": IDS[:4]}]
    target, changed, settled = ModuleTarget(build()), ModuleTarget(build()), {}
    assert bool(blocks_of(target, items[0])) == replays
    observer = ModuleObserver(target, target.weights, items)
    for group, (stats,) in observer.sequential_stats(observer.groups, settled):
        twins = [changed.weights[target.weights.index(weight)] for weight in group.weights]
        twin = ModuleObserver(changed, twins, items)
        ((_, (expected,)),) = twin.float_stats(twin.groups, full=True)
        np.testing.assert_allclose(stats.energy, expected.energy, rtol=1e-3, atol=1e-6)
        assert stats.cross.any() == bool(settled)
        for weight, other in zip(group.weights, twins, strict=True):
            settled[weight] = lambda weight=weight: matrix_of(target, weight) * np.float32(0.8)
            changed.read(other).mul_(0.8)
    assert not any("forward" in vars(layer) for layer in target.model.modules())


def test_evaluate_gives_torchs_own_kl_and_shows_the_corrections_gain():
    original, model, plain = (language_model("llama") for _ in range(3))
    report = report_of(model, mode=INT4_ASYM, dataset=[{"input_ids": IDS[:40]}], gptq=True)
    assert any("correct" in record.methods for record in report.weights)
    compress_weights(plain, INT4_ASYM, effort="fast")
    result, usual = (evaluate(original, each, dataset=[{"input_ids": IDS[40:]}]) for each in (model, plain))
    with torch.no_grad():
        p, q = (each(IDS[40:]).logits[:, :-1].double().log_softmax(-1) for each in (original, model))
    assert result.predictions.kl == pytest.approx(float((p.exp() * (p - q)).sum(-1).mean()), rel=0.02)
    assert result.predictions.kl < 0.8 * usual.predictions.kl
    assert (result.compressed_bytes < result.original_bytes / 3, "KL divergence" in str(result)) == (True, True)


def test_evaluate_takes_text_or_a_modules_own_inputs_and_refuses_the_rest():
    original, compressed = Skipping(), compress_weights(Skipping(), "int8_asym")
    assert 0 < evaluate(original, compressed, dataset=[torch.randn(8, 64)]).outputs[0].relative_error < 0.02
    models = [language_model("llama") for _ in range(2)]
    for model in models:
        torch.manual_seed(0)
        model.resize_token_embeddings(512, mean_resizing=False)
    assert evaluate(*models, tokenizer=small_tokenizer(), tokens=32).predictions.kl == 0
    for other, options, message in (
        (compressed, {}, "on a `dataset` of its own inputs"),
        (compressed, {"prompts": "Hello"}, "`prompts` is for OpenVINO models"),
        (original, {}, "Both arguments are one model"),
        (stack(), {}, "only with another Torch module"),
    ):
        with pytest.raises(WcompressError, match=message):
            evaluate(original, other, **options)
