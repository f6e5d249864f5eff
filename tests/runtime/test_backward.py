"""The backward pass through whole models, a segment at a time."""

import numpy as np
import pytest
import torch
import transformers as hf

from wcompress.algorithms.sensitivity import fisher_noise
from wcompress.resources.spill import Spill
from wcompress.runtime import reuse
from wcompress.runtime.backward import passes
from wcompress.runtime.backward.cuts import Probe
from wcompress.runtime.feeds import token_feeds
from wcompress.runtime.segments import without_state

from ..checkpoints import write_checkpoint
from ..graphs import CORE, gaussian, relative_error, stack

LAYERS = ("layers.0.self_attn.k_proj", "layers.0.self_attn.o_proj", "layers.1.self_attn.v_proj", "lm_head")


def backward_of(model, names):
    without_state(model)
    products = [node for node in model.get_ordered_ops() if node.get_type_name() == "MatMul"]
    nodes = [next(node for node in products if name in node.friendly_name) for name in names]
    probes = [Probe(node.output(0), node.input_value(0)) for node in nodes]
    return passes.Backward(model, [model.get_results()[0].input_value(0)], probes)


@pytest.mark.parametrize(("kind", "batches"), [("qwen3", 1), ("qwen3", 5), ("mixtral", 1)])
def test_a_decoders_gradients_are_torchs(exported, tmp_path, monkeypatch, kind, batches):
    monkeypatch.setattr(reuse.CompileCache, "piece_values", lambda *_: 20_000)
    monkeypatch.setattr(passes, "_LOGITS", 5000)
    ids, seed = np.arange(10, 34).reshape(2, 12), gaussian(2, 12, 512)
    module, seen = hf.AutoModelForCausalLM.from_pretrained(write_checkpoint(kind, tmp_path / "checkpoint")), []
    for name in LAYERS:
        layer = module.get_submodule(name if name == "lm_head" else f"model.{name}")
        layer.register_forward_hook(lambda layer, inputs, output: seen.append((inputs[0], output)))
    expected = torch.autograd.grad(module(torch.tensor(ids)).logits, [y for _, y in seen], torch.tensor(seed))

    model = CORE.read_model(exported(kind) / "openvino_model.xml")
    feeds, backward = [token_feeds(model, ids)] * batches, backward_of(model, LAYERS)
    found = list(backward(feeds, lambda batch, outputs, positions: [seed[:, positions]], Spill(tmp_path, 0)))
    for index, (gradient, (inputs, _)) in enumerate(zip(expected, seen, strict=True)):
        own = [each for each in found if (each.probe, each.batch) == (index, batches - 1)]
        assert (len(own) > 1) == (LAYERS[index] == "lm_head")
        assert relative_error(np.concatenate([each.gradient for each in own], 1), gradient.numpy()) < 1e-3
        assert relative_error(np.concatenate([each.beside for each in own], 1), inputs.detach().numpy()) < 1e-3
    assert list(tmp_path.glob("*.spill")) == []


def test_a_segment_that_repeats_is_compiled_once(monkeypatch):
    def compilations(layers):
        compiled, model = [], stack(layers)
        with monkeypatch.context() as scope:
            scope.setattr(reuse, "compiled_function", lambda *x, f=reuse.compiled_function: compiled.append(1) or f(*x))
            backward = backward_of(model, [f"layer{index}" for index in range(layers)])
            found = backward([{"ids": np.arange(16)[None]}], lambda batch, outputs, positions: outputs)
            assert [each.probe for each in found] == list(range(layers))[::-1]
        return len(compiled)

    assert compilations(3) == compilations(9)


def test_the_noise_has_the_hessian_of_the_kl_divergence():
    logits = np.float32([2, 0, -1, 1.5, 0.3])
    rng, shares = np.random.default_rng(0), np.exp(logits) / np.exp(logits).sum()
    noise = np.concatenate([fisher_noise(np.tile(logits, (50, 1)), rng) for _ in range(400)])
    np.testing.assert_allclose(noise.T @ noise / len(noise), np.diag(shares) - np.outer(shares, shares), atol=0.006)
