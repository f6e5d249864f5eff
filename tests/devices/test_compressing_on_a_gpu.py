"""The work itself on a GPU: the primitives, calibration, and how often they compile."""

import numpy as np
import openvino as ov
import openvino.opset13 as op
import pytest

from wcompress import WcompressError, WcompressWarning, compress_checkpoint, compress_weights
from wcompress.frameworks.openvino.target import GraphTarget
from wcompress.primitives import cache_info, clear_cache
from wcompress.primitives.backends.openvino import gpu_ops, ops
from wcompress.primitives.engine import Engine
from wcompress.primitives.formats import FORMATS, Scheme
from wcompress.quantization.calibration.graph import GraphObserver
from wcompress.quantization.calibration.matrices import matrix_of
from wcompress.quantization.calibration.observer import Inputs
from wcompress.runtime import resident
from wcompress.runtime.feeds import token_feeds
from wcompress.runtime.resident import Resident

from ..graphs import relative_error, stack
from ..primitives.cases import REFERENCE, case_of, searched, weight_of
from ..sources.direct.decoders import TOKENS, built

gpu, slow = pytest.mark.gpu, pytest.mark.slow
MODES = [name for name, fmt in FORMATS.items() if fmt.table != ()]
KINDS = ("gaussian", "ties", "denormal", "one_signed", "constant", "zeros")
WEIGHT = np.concatenate([weight_of(kind, (256, 128), "float32", seed) for kind in KINDS for seed in (0, 1)])


def quick(names, *chosen):
    return [pytest.param(name, marks=() if name in chosen else slow) for name in names]


def case(mode, dtype="float32", **options):
    return case_of(WEIGHT.astype(dtype), mode, -1, FORMATS[mode].group_size or 64, **options)


@pytest.fixture(autouse=True)
def empty_cache():
    clear_cache()
    yield
    clear_cache()


@pytest.fixture
def compiled(monkeypatch):
    """For each compilation for the GPU, whether it came from the disk."""
    found, original = [], ov.Core.compile_model

    def compile_model(core, model, device, *more):
        result = original(core, model, device, *more)
        found.extend([result.get_property("LOADED_FROM_CACHE")] if device == "GPU" else [])
        return result

    monkeypatch.setattr(ov.Core, "compile_model", compile_model)
    return found


@pytest.fixture
def auto_as_a_gpu(monkeypatch):
    monkeypatch.setattr(gpu_ops, "runs_on_the_cpu", lambda device: device == "CPU")


@pytest.mark.parametrize("mode", ["int4_asym", "int8_asym", "fp4"])
def test_a_division_that_is_two_units_off_is_corrected(monkeypatch, auto_as_a_gpu, mode):
    exact = ops.GraphOps.divide
    monkeypatch.setattr(ops.GraphOps, "divide", lambda self, x, y: exact(self, x, y) * (1 + 2.0**-22))
    assert case(mode).run(Engine.open(device="AUTO:CPU")) == case(mode).run(REFERENCE)
    with pytest.raises(WcompressError, match="wrongly, so it is refused"):  # there it is trusted
        case(mode).run(Engine.open(device="CPU"))


def test_a_division_that_is_really_wrong_is_refused(monkeypatch, auto_as_a_gpu):
    exact = ops.GraphOps.divide
    monkeypatch.setattr(ops.GraphOps, "divide", lambda self, x, y: exact(self, x, y) * 1.01)
    with pytest.raises(WcompressError, match="wrongly, so it is refused"):
        case("int4_asym").run(Engine.open(device="AUTO:CPU"))


@pytest.mark.parametrize("options", [{"device": "CPU"}, {"device": "AUTO:CPU"}, {"backend": "torch"}], ids=str)
@pytest.mark.parametrize("mode", MODES)
def test_every_format_is_on_every_backend(mode, options):
    engine = Engine.open(**options)
    for each in (case(mode), case(mode, "bfloat16", decompresses=True, has_scale=True, invert_scale=True)):
        actual, expected = each.run(engine), each.run(REFERENCE)
        if each.decompresses:  # a zero's sign is of no account
            actual, expected = (np.frombuffer(found["values"], "f").tolist() for found in (actual, expected))
        assert actual == expected
    assert cache_info().misses == 2 * ("device" in options)


def test_one_graph_serves_every_learned_table():
    for kind in ("gaussian", "one_signed", "constant"):
        each = case_of(weight_of(kind, (64, 128), "float16"), "adaptive_codebook", -1, 64)
        assert each.run(Engine.open(device="CPU")) == each.run(REFERENCE)
    assert cache_info().misses == 1


@gpu
@pytest.mark.parametrize("mode", quick(MODES, "int4_asym", "mxfp4", "int3_sym"))
def test_each_format_is_a_compiled_graph_with_the_references_bytes(mode, compiled):
    assert case(mode).run(Engine.open(device="GPU")) == case(mode).run(REFERENCE)
    assert len(compiled) == 1


@gpu
@pytest.mark.parametrize("device", quick(["AUTO:CPU,GPU", "AUTO:-GPU", "AUTO", "HETERO:CPU,GPU"], "AUTO:CPU,GPU"))
def test_a_scheduler_gets_a_graph_that_its_choice_compiles(device):
    assert case("int4_asym").run(Engine.open(device=device)) == case("int4_asym").run(REFERENCE)


@gpu
@slow
@pytest.mark.parametrize("mode", ["int4_sym", "nf4", "int2_asym"])
@pytest.mark.parametrize(
    "toggle", [{"dynamic_compression": True}, {"int8_output": False}, {"share_outputs": True}], ids=str
)
def test_the_toggles_change_no_byte(mode, toggle):
    each = case(mode, "bfloat16")
    assert each.run(Engine.open(device="GPU", **toggle)) == each.run(REFERENCE)


@gpu
@pytest.mark.parametrize("mode", quick(["nf4", "int4_asym", "int3_sym", "mxfp4"], "nf4"))
def test_the_search_finds_the_references_codes(mode):
    actual, expected = (searched(engine, mode, (70, 128), 32) for engine in (Engine.open(device="GPU"), REFERENCE))
    assert np.mean(np.frombuffer(actual["codes"], "u1") == np.frombuffer(expected["codes"], "u1")) > 0.99


@gpu
def test_the_search_in_8_bits_is_as_good_though_its_candidates_nearly_tie():
    weight, ones = weight_of("gaussian", (70, 576), "float32"), np.ones(576, np.float32)
    found = (
        each.search(weight, FORMATS["int8_asym"], None, ones, ones) for each in (Engine.open(device="GPU"), REFERENCE)
    )
    actual, expected = (relative_error(each.decompress(), weight) for each in found)
    assert actual < 1.01 * expected


def test_a_device_whose_search_is_wrong_ends_the_run(monkeypatch):
    monkeypatch.setattr(ops.GraphOps, "between", lambda self, x, low, high: self.clamp(x, -3, 3))
    with pytest.raises(WcompressError, match=r"computes the search for int._asym wrongly"):
        compress_weights(stack(), "int4_asym", device="CPU")


@gpu
def test_a_later_run_takes_its_graphs_from_the_disk(compiled, tmp_path, monkeypatch):
    monkeypatch.setenv("WCOMPRESS_CACHE", str(tmp_path))
    for _ in range(2):
        clear_cache()
        assert case("int8_asym").run(Engine.open(device="GPU")) == case("int8_asym").run(REFERENCE)
    assert compiled == [False, True]


def observers(checkpoint, folder):
    model = built(checkpoint, folder)
    target = GraphTarget({"": model})
    weights = [weight for weight in target.weights if weight.count > 4096]
    batches = {"": [token_feeds(model, np.roll(TOKENS, shift)) for shift in range(6)]}
    return target, weights, [GraphObserver(target, "", weights, Inputs("", batches, device=d)) for d in ("GPU", "CPU")]


@gpu
def test_each_trial_runs_with_its_own_weights(checkpoint, tmp_path):
    target, weights, both = observers(checkpoint("llama"), tmp_path / "built")

    def rounded(weight):
        return REFERENCE.rounded(matrix_of(target, weight), Scheme(FORMATS["int4_asym"], 32))

    actual, expected = (each.effects([weights[:4], weights[4:9], weights[9:]], rounded, 64) for each in both)
    assert actual == pytest.approx(expected, rel=0.01)


@gpu
def test_a_segment_that_the_gpu_gets_wrong_is_reported_and_runs_on_the_cpu(monkeypatch):
    def product(operation):
        x, w = (op.parameter([4, 16], ov.Type.f32) for _ in range(2))
        return ov.Model([operation(x, w)], [x, w])

    x, w = weight_of("gaussian", (2, 4, 16), "float32")
    monkeypatch.setattr(resident, "compile_kept", lambda _, *rest, f=resident.compile_kept: f(product(op.add), *rest))
    function = Resident(product(op.multiply), "GPU").with_inputs({1: w})
    with pytest.warns(WcompressWarning, match="GPU computes a part of this model wrongly"):
        assert np.array_equal(function([x])[0], x * w)
    assert np.array_equal(function([-x])[0], -x * w)


@gpu
@slow
def test_hessians_and_gradients_are_the_cpus_and_weights_cross_once_for_all_batches(checkpoint, tmp_path, monkeypatch):
    crossed, upload = [], Resident._uploaded
    monkeypatch.setattr(Resident, "_uploaded", lambda *given: crossed.append(given[2].size) or upload(*given))
    _, weights, both = observers(checkpoint("qwen2"), tmp_path / "built")
    list(both[0].float_stats(both[0].groups, full=True))
    assert 0.5 < sum(crossed) / sum(weight.count for weight in weights) < 1.01
    for (_, (actual,)), (_, (expected,)) in zip(
        *(each.sequential_stats(each.groups, {}, gradients=True) for each in both), strict=True
    ):
        assert relative_error(actual.hessian, expected.hessian) < 0.01
        assert actual.outputs.keys() == expected.outputs.keys()
        for place, moment in expected.outputs.items():
            assert relative_error(actual.outputs[place].blocks[0], moment.blocks[0]) < 0.03
    assert both[0].notes == []


@gpu
@slow
@pytest.mark.filterwarnings("ignore::wcompress.WcompressWarning")
@pytest.mark.parametrize("options", [{}, {"effort": "best", "subset_size": 6, "tokens": 64}], ids=str)
def test_a_deeper_model_takes_no_more_compilations(
    checkpoint, compiled, tmp_path, options, every_step_is_kept, monkeypatch
):
    counts, segments, build = [], [], Resident.__init__
    monkeypatch.setattr(Resident, "__init__", lambda *given: segments.append(1) or build(*given))
    for depth in (3, 6):
        source = checkpoint("llama", str(depth), num_hidden_layers=depth)
        clear_cache(), compiled.clear(), segments.clear()
        on_gpu, on_cpu = (
            compress_checkpoint(source, tmp_path / f"{depth}{device}", "int4_asym", device=device, **options).report
            for device in ("GPU", "CPU")
        )
        counts.append((len(segments), len(compiled)))
        assert on_gpu.measurement.kl == pytest.approx(on_cpu.measurement.kl, rel=0.3)
        assert any("done on the CPU, and not on GPU" in note for note in on_gpu.notes)
    assert counts[0][0] == counts[1][0] > 0
    assert counts[1][1] <= counts[0][1] + 2  # a weight whose search is undone takes another primitive


@gpu
def test_the_benchmark_names_the_device_and_its_driver_and_gives_no_emulated_time(cli_json):
    flags = ["--shapes", "8x128", "--dtypes", "fp16", "--repeats", 1, "--only", "openvino"]
    result = cli_json("bench", "--device", "GPU", *flags)
    setup, rows = result["setup"], result["rows"]
    assert setup["device"].endswith("GPU)")
    assert setup["driver"][0].isdigit()
    assert [(row["same_bytes"], "warm_ms" in row) for row in rows] == [(True, not setup["emulated"])] * 4
