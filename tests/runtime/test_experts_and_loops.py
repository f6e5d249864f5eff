"""Experts that run on their own tokens alone, and the way back through them and through a Loop."""

import numpy as np
import openvino as ov
import openvino.opset13 as op
import pytest
import torch
import transformers as hf

from wcompress import compress_weights, plan_compression
from wcompress.frameworks.openvino.target import GraphTarget
from wcompress.ir.deferred import materialized
from wcompress.quantization.calibration.graph import GraphObserver
from wcompress.quantization.calibration.observer import Inputs
from wcompress.runtime import reuse, stepwise
from wcompress.runtime.backward.cuts import Probe
from wcompress.runtime.backward.passes import Backward
from wcompress.runtime.feeds import token_feeds
from wcompress.runtime.routing import route
from wcompress.runtime.runner import Runner
from wcompress.runtime.segments import without_state

from ..graphs import gaussian, relative_error
from ..sources.direct.decoders import TOKENS, built, write_decoder

MIXTURES = ["mixtral", "qwen3_5_moe", "gemma4_moe", "gpt_oss", "deepseek"]


@pytest.mark.parametrize("mode", [None, "int4_asym", "nf4"])
@pytest.mark.parametrize("name", MIXTURES)
def test_routed_experts_give_what_all_of_them_do(tmp_path, monkeypatch, name, mode):
    model = built(write_decoder(name, tmp_path / "in"), tmp_path / "out")
    model = compress_weights(model, mode, group_size=32, effort="fast") if mode else model
    assert route(model.clone())
    monkeypatch.setattr(stepwise, "SEGMENT_VALUES", 1 << 14)
    feeds = token_feeds(model, TOKENS)
    assert relative_error(stepwise.outputs_in_segments(model, [feeds])[0][0], Runner(model)(feeds)[0]) < 2e-3


def test_an_expert_is_calibrated_on_the_tokens_that_choose_it(tmp_path):
    folder, ids, seen = (
        write_decoder("mixtral", tmp_path / "in"),
        np.random.default_rng(0).integers(4, 512, (4, 200)),
        [],
    )
    reference = hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    router = reference.model.layers[0].mlp.gate
    router.register_forward_hook(lambda _, inputs, outputs: seen.extend([inputs[0].flatten(0, -2), outputs[-1]]))
    with torch.no_grad():
        reference(torch.from_numpy(ids))
    target = GraphTarget({"": (model := built(folder, tmp_path / "out"))})
    observer = GraphObserver(target, "", target.weights, Inputs("", {"": [token_feeds(model, ids)]}))
    group = next(group for group in observer.groups if group.experts > 1)
    ((_, by_expert),) = observer.float_stats([group], full=False)
    for expert, stats in enumerate(by_expert):
        own = seen[0][(seen[1] == expert).any(1)].numpy()
        assert stats.tokens + stats.held_out.tokens == len(own) < ids.size
        np.testing.assert_allclose(stats.energy, np.square(own[: stats.tokens]).sum(0), rtol=1e-2)


@pytest.mark.parametrize("name", ["qwen3_5_moe", "granite4", "lfm2", "gpt_oss"])
def test_the_gradient_at_the_embedding_is_that_of_torch(tmp_path, name):
    folder, seed = write_decoder(name, tmp_path / "in"), gaussian(*TOKENS.shape, 512)
    reference = hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    embedded = reference.get_input_embeddings()(torch.from_numpy(TOKENS))
    (wanted,) = torch.autograd.grad(
        reference(inputs_embeds=embedded, use_cache=False).logits, embedded, torch.tensor(seed)
    )

    model = materialized(built(folder, tmp_path / "out"))
    feeds = token_feeds(model, TOKENS)
    without_state(model)
    route(model)
    lookup = next(node for node in model.get_ops() if node.get_friendly_name().endswith("embedding/Gather"))
    backward = Backward(model, [model.get_results()[0].input_value(0)], [Probe(lookup.output(0))])
    (found,) = backward([feeds], lambda batch, outputs, positions: [seed[:, positions]])
    assert relative_error(found.gradient, wanted.numpy()) < 5e-3


def test_blocks_with_a_loop_are_compiled_once(tmp_path, monkeypatch):
    def compiled_loops(depth):
        folder = write_decoder("qwen3_5", tmp_path / f"in{depth}", num_hidden_layers=depth, full_attention_interval=99)
        model, counts = built(folder, tmp_path / f"out{depth}"), []

        def counting(stage: ov.Model, *arguments):
            counts.append(any(node.get_type_name() == "Loop" for node in stage.get_ops()))
            return compiled_function(stage, *arguments)

        monkeypatch.setattr(reuse, "compiled_function", counting)
        feeds = token_feeds(model, TOKENS)
        assert relative_error(stepwise.outputs_for_few_tokens(model, [feeds])[0][0], Runner(model)(feeds)[0]) < 2e-3
        return sum(counts)

    compiled_function = reuse.compiled_function
    assert 0 < compiled_loops(3) == compiled_loops(6)


@pytest.mark.parametrize(("name", "mode"), [("deepseek", "none"), ("qwen3_moe", "int8_asym")])
def test_a_router_with_sigmoid_scores_stays_in_floats(tmp_path, name, mode):
    model = built(write_decoder(name, tmp_path / "in"), tmp_path / "out")
    assert {weight.mode for weight in plan_compression(model).weights if weight.role == "router"} == {mode}


def test_a_cache_with_a_limit_lets_go_of_the_segment_that_was_used_longest_ago(monkeypatch):
    compiled, compile_ = [], reuse.compiled_function
    monkeypatch.setattr(reuse, "compiled_function", lambda *given: compiled.append(1) or compile_(*given))
    cache, counts = reuse.CompileCache(most_kept=2), []
    cache._stages = False
    for width in (1, 2, 1, 3, 1, 2):
        values = op.parameter([width], np.float32)
        cache.function_of(ov.Model([op.relu(values)], [values]))
        counts.append(len(compiled))
    assert counts == [1, 2, 2, 3, 3, 4]
