"""A graph that is run a segment at a time gives what the whole one does."""

import openvino as ov
import openvino.opset13 as op
import pytest

from wcompress import compress_weights
from wcompress.frameworks.openvino.discover import discover
from wcompress.ir.editor import mark_decompression
from wcompress.primitives.formats import FORMATS
from wcompress.runtime import reuse, sequential, stepwise
from wcompress.runtime.feeds import token_feeds
from wcompress.runtime.runner import Runner, inputs_of

from ..graphs import CORE, gaussian, inputs_for, linear, parameter, relative_error, run, weight


@pytest.fixture
def largest(monkeypatch):
    """Segments of 20,000 values. Gives the most that the MatMuls of any one have read so far."""
    monkeypatch.setattr(stepwise, "SEGMENT_VALUES", 20_000)
    monkeypatch.setattr(reuse.CompileCache, "piece_values", lambda *_: 20_000)
    sizes, original = [], sequential.cut

    def watched(wanted):
        for segment in original(wanted):
            found = discover(segment.model) if segment.model else []
            sizes.append(sum(info.count for info, _ in found if info.role != "embedding"))
            yield segment

    monkeypatch.setattr(sequential, "cut", watched)
    return lambda: max(sizes)


def with_large_head(dtype):
    x = parameter(16, 128)
    q, k, v = (op.matmul(x, weight(gaussian(128, 128, seed=seed), f"w{seed}", dtype), False, True) for seed in range(3))
    head = weight(gaussian(1003, 128), "head", dtype)
    mark_decompression(head)
    logits = op.matmul(q * k + v, head, False, True)
    return ov.Model([logits, k, op.constant([1.0, 2.0])], [x])


@pytest.fixture(params=["outputs_in_segments", "outputs_for_few_tokens"])
def outputs_of(request):
    return getattr(stepwise, request.param)


@pytest.mark.filterwarnings("ignore::wcompress.WcompressWarning")
@pytest.mark.parametrize("kind", ["bf16", "int8_asym", "int4_asym", "int3_sym", "int2_sym", "nf4", "nvfp4", "cb4"])
def test_a_large_head_is_multiplied_in_runs_of_rows(outputs_of, largest, kind):
    model = with_large_head("bf16")
    if kind != "bf16":
        compress_weights(model, kind, all_layers=True, effort="fast")
    (outputs,) = outputs_of(model, [dict(zip(inputs_of(model), inputs_for(model), strict=True))])
    assert max(relative_error(*pair) for pair in zip(outputs, run(model), strict=True)) < 1e-3
    assert 0 < largest() <= 192 * 128


@pytest.mark.parametrize("name", ["qwen3", "mixtral"])
def test_a_decoder_with_a_cache_gives_its_logits_for_each_batch(exported, outputs_of, largest, name):
    model = CORE.read_model(exported(name) / "openvino_model.xml")
    batches = [token_feeds(model, (100 * abs(gaussian(*shape))).astype("int64")) for shape in ((2, 9), (1, 5))]
    shares, most = [], 1e-3 if name == "mixtral" else 1e-4  # routed experts are multiplied in 16 bits
    for feeds, (logits,) in zip(batches, outputs_of(model, batches, shares.append), strict=True):
        assert relative_error(logits, Runner(model)(feeds)[0]) < most
    assert (len(shares) > 8, sum(shares)) == (True, pytest.approx(1))


def test_a_constant_is_a_weight_in_one_segment_though_another_needs_its_values():
    x, shared = parameter(16, 128), weight(gaussian(128))
    first, second = (weight(gaussian(128, 128, seed=seed)) for seed in range(2))
    model = ov.Model([op.prelu(op.matmul(op.matmul(x * shared, first, False, True), second, False, True), shared)], [x])
    ((output,),) = stepwise.outputs_for_few_tokens(model, [{"x": inputs_for(model)[0]}])
    assert relative_error(output, run(model)[0]) < 1e-4


def test_blocks_share_a_compiled_segment_only_if_their_weights_are_all_that_differs(monkeypatch):
    x = start = parameter(16, 128)
    for index, (factor, axis) in enumerate([(2, 1)] * 5 + [(3, 1), (2, 0)]):
        y = op.matmul(x, weight(gaussian(128, 128, seed=index)), False, True) + weight(gaussian(1, 128, seed=index))
        x = op.softmax(y, axis) * op.constant(factor, ov.Type.f32)
    model, compiled, original = ov.Model([x], [start]), [], reuse.compiled_function
    monkeypatch.setattr(reuse, "compiled_function", lambda *given: compiled.append(given) or original(*given))
    ((output,),) = stepwise.outputs_for_few_tokens(model, [{"x": inputs_for(model)[0]}])
    assert (relative_error(output, run(model)[0]) < 1e-4, len(compiled)) == (True, 3)


@pytest.mark.filterwarnings("ignore::wcompress.WcompressWarning")
@pytest.mark.parametrize("mode", sorted(FORMATS.keys() - {"codebook"}))
def test_every_format_is_right_on_later_batches_too(mode):
    model = compress_weights(linear(gaussian(64, 128)), mode, all_layers=True, effort="fast")
    batches = [{"x": gaussian(16, 128, seed=seed)} for seed in range(3)]
    for feeds, (output,) in zip(batches, stepwise.outputs_for_few_tokens(model, batches), strict=True):
        assert relative_error(output, run(model, feeds)[0]) < 2e-3
