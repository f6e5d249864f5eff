"""The result is right in the runtime at its default settings, or the run is refused."""

import shutil
from pathlib import Path

import numpy as np
import openvino as ov
import openvino.opset13 as op
import pytest

import wcompress
from wcompress import INT4_ASYM, Rule, WcompressError, WcompressWarning, compress_weights, primitives
from wcompress.frameworks.openvino import emit, runtime_check
from wcompress.ir.three_bits import as_the_runtime_reads
from wcompress.primitives.formats import FORMATS

from ..graphs import CORE, compressed, fingerprint, gaussian, linear, relative_error, run, stack, weight

pytestmark = [pytest.mark.runtime, pytest.mark.filterwarnings("ignore:The CPU expands")]

GOLDEN = Path(__file__).parents[1] / "golden"
DQ = "DYNAMIC_QUANTIZATION_GROUP_SIZE"


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WCOMPRESS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def for_any_tokens(values):
    x = op.parameter([1, -1, values.shape[1]], np.float32)
    return ov.Model([op.matmul(x, weight(values), False, True)], [x])


def worst_error_at_default_settings(model, expected):
    compiled = CORE.compile_model(model, "CPU")
    inputs = (gaussian(1, tokens, expected.shape[1]) for tokens in (1, 7, 300))
    return max(relative_error(compiled([x])[0], x @ expected.T) for x in inputs)


@pytest.mark.parametrize("mode", [mode for mode in FORMATS if mode != "codebook"])
def test_a_saved_model_of_every_mode_is_right_at_default_settings(mode, tmp_path):
    values, size = gaussian(96, 256), FORMATS[mode].group_size or 64
    model = compress_weights(for_any_tokens(values), mode, group_size=size, all_layers=True, effort="fast")
    ov.save_model(model, tmp_path / "model.xml", compress_to_fp16=False)
    expected = primitives.compress_decompress(values, mode, group_size=size)
    assert worst_error_at_default_settings(tmp_path / "model.xml", expected) < 0.03


@pytest.mark.parametrize(("width", "size"), [(1536, 96), (1536, 192), (576, 48), (960, 80)])
def test_groups_that_some_processors_get_wrong_are_refused_on_all(width, size):
    model = for_any_tokens(gaussian(128, width))
    before = fingerprint(model)
    with pytest.raises(WcompressError, match=f"cannot run w as int4_asym, groups of {size} on every CPU"):
        compress_weights(model, INT4_ASYM, group_size=size, all_layers=True, effort="fast")
    assert fingerprint(model) == before


def test_a_processor_with_bf16_is_asked_in_f32_too(empty_cache, monkeypatch):
    class WrongInF32:
        def get_property(self, device, name):
            return ov.Type.bf16 if name == "INFERENCE_PRECISION_HINT" else CORE.get_property(device, name)

        def compile_model(self, model, device, settings):
            is_compressed = any(node.get_element_type() == ov.Type.u8 for node in model.get_ops())
            if is_compressed and settings.get("INFERENCE_PRECISION_HINT") == "f32":
                raise RuntimeError("no such kernel")
            return CORE.compile_model(model, device, settings)

    monkeypatch.setattr(runtime_check, "core", WrongInF32)
    with pytest.raises(WcompressError, match="in f32, as most processors compute: no such kernel"):
        compress_weights(linear(gaussian(32, 64)))


@pytest.mark.parametrize("order", ["planes", "stream"])
def test_a_guarded_3_bit_model_opens_in_wcompress_on_either_runtime(cli, tmp_path, order):
    for end in ("xml", "bin"):
        shutil.copy(GOLDEN / f"int3-guarded-{order}.{end}", tmp_path / f"model.{end}")
    wcompress.pack(tmp_path / "model.xml", tmp_path / "model.wcz")
    assert is_the_golden_weight(wcompress.read_model(tmp_path / "model.wcz"))
    assert cli("compress", tmp_path / "model.xml", "-o", tmp_path / "out")[0] == 0
    assert is_the_golden_weight(CORE.read_model(tmp_path / "out/openvino_model.xml"))
    if (order == "planes") == as_the_runtime_reads(FORMATS["int3_sym"]).split_planes:
        assert is_the_golden_weight(CORE.read_model(tmp_path / "model.xml"))
    else:
        with pytest.raises(RuntimeError, match="reads 3-bit weights in another order"):
            CORE.read_model(tmp_path / "model.xml")


@pytest.mark.parametrize(("mode", "width"), [("int4_sym", 65), ("nf4", 127), ("int2_sym", 66)])
def test_rows_that_end_inside_a_byte_get_the_backup_mode(mode, width):
    values = gaussian(64, width)
    by_mode, by_rule = for_any_tokens(values), for_any_tokens(values)
    assert "end inside a byte" in compressed(by_mode, mode=mode, group_size=-1, all_layers=True)["w"].note
    with pytest.warns(WcompressWarning, match=f"w cannot be {mode}"):
        compressed(by_rule, rules=[Rule("w", mode, -1)])
    assert max(worst_error_at_default_settings(model, values) for model in (by_mode, by_rule)) < 0.03


def test_a_pattern_that_the_runtime_reads_otherwise_is_refused_whatever_has_passed_before(cli, tmp_path, monkeypatch):
    ov.save_model(stack(), tmp_path / "model.xml")
    command = ("compress", tmp_path / "model.xml", "--mode", "int4_asym", "-o")
    assert cli(*command, tmp_path / "right")[0] == 0
    pack = emit.pack
    monkeypatch.setattr(emit, "pack", lambda codes, fmt: pack(codes // 2, fmt))
    status, _, (error,) = cli(*command, tmp_path / "wrong")
    assert (status, "at its default settings: on a small slice, its output is off by" in error) == (1, True)
    assert not (tmp_path / "wrong").exists()


def test_a_pattern_that_does_not_compile_is_refused(empty_cache, monkeypatch):
    class Refusing:
        get_property = CORE.get_property

        def compile_model(self, model, device, settings=None):
            if not settings:
                raise RuntimeError("Exception from node.cpp:1\ncould not create a primitive descriptor")
            return CORE.compile_model(model, device, settings)

    monkeypatch.setattr(runtime_check, "core", Refusing)
    with pytest.raises(WcompressError, match=r"cannot run w as int8_asym.*could not create a primitive descriptor"):
        compress_weights(linear(gaussian(32, 64)))


def test_each_pattern_is_run_once_for_a_runtime_and_a_processor(empty_cache, monkeypatch):
    runs, fault = [], runtime_check._fault
    monkeypatch.setattr(runtime_check, "_fault", lambda *arguments: runs.append(arguments) or fault(*arguments))
    expected = 3 * len(runtime_check._settings_of("CPU"))  # the embedding, the three layers, and the head
    for _ in range(2):
        compressed(stack(), mode=INT4_ASYM)
        assert len(runs) == expected
    monkeypatch.setattr(runtime_check, "_identity", lambda device: b"another")
    compressed(stack(), mode=INT4_ASYM)
    assert len(runs) == 2 * expected


def test_a_cache_that_cannot_be_written_changes_nothing(empty_cache):
    empty_cache.write_text("a file")
    assert compressed(stack(), mode=INT4_ASYM)["layer0.weight"].mode == INT4_ASYM


@pytest.mark.parametrize("device", ["GPU", "NPU"])
def test_the_target_device_is_asked_if_it_is_present(device, empty_cache, monkeypatch):
    asked = []

    class WithDevice:
        available_devices = ("CPU", f"{device}.0")

        def get_property(self, _, name):
            return CORE.get_property("CPU", name)

        def compile_model(self, model, name, settings=None):
            asked.append((name, model.is_dynamic()))
            return CORE.compile_model(model, "CPU", settings or {})

    monkeypatch.setattr(runtime_check, "core", WithDevice)
    compressed(stack(), for_device=device)
    assert {is_dynamic for name, is_dynamic in asked if name == device} == {device == "GPU"}


def test_2_bits_with_zero_points_switch_dynamic_quantization_off_and_a_size_does_without_them():
    def dq_group_size(model):
        return CORE.compile_model(model, "CPU").get_property(DQ)

    named, sized, reports = stack(), stack(), []
    compress_weights(named, "int2_asym", on_report=reports.append)
    assert dq_group_size(named) == 0
    assert "not to quantize activations" in str(reports[0])
    assert {record.mode[:5] for record in compressed(sized, bits=3.1).values()} >= {"int2_"}
    assert dq_group_size(sized) == dq_group_size(stack())


def is_the_golden_weight(model):
    x = gaussian(16, 21)
    return relative_error(run(model, [x])[0], x @ primitives.compress_decompress(gaussian(5, 21), "int3_sym").T) < 2e-3


@pytest.fixture(params=["planes", "stream", "stream of another tool", "planes of another tool"])
def three_bits(request, tmp_path):
    """Written for OpenVINO 2026.4 and for 2026.5."""
    folder, stem = tmp_path / "stored", f"int3-{request.param.split()[0]}"
    folder.mkdir()
    shutil.copy(GOLDEN / f"{stem}.bin", folder / "openvino_model.bin")
    text = (GOLDEN / f"{stem}.xml").read_text()
    (folder / "openvino_model.xml").write_text(text.replace("wcompress>", "other>") if " " in request.param else text)
    return folder


def test_a_stored_3_bit_model_is_repacked_for_this_runtime(cli, three_bits, tmp_path):
    status, out, _ = cli("compress", three_bits, "-o", tmp_path / "out")
    assert (status, "refuses to load it" in " ".join(out.split())) == (0, True)
    assert is_the_golden_weight(CORE.read_model(tmp_path / "out" / "openvino_model.xml"))
    wcompress.pack(three_bits, tmp_path / "model.wcz")
    assert is_the_golden_weight(wcompress.read_model(tmp_path / "model.wcz"))
    assert wcompress.evaluate(linear(gaussian(5, 21)), three_bits).outputs[0].relative_error < 0.3


def test_unpacking_warns_of_3_bits_that_this_runtime_reads_wrongly(cli, three_bits, tmp_path):
    wcompress.pack(three_bits, tmp_path / "model.wcz")
    status, _, err = cli("unpack", tmp_path / "model.wcz", "-o", tmp_path / "out")
    is_right = is_the_golden_weight(CORE.read_model(tmp_path / "out" / "openvino_model.xml"))
    assert (status, ["for another version of OpenVINO" in line for line in err]) == (0, [] if is_right else [True])


@pytest.mark.parametrize("order", ["planes", "stream"])
def test_a_3_bit_model_in_memory_is_repacked_once(order):
    model = CORE.read_model(GOLDEN / f"int3-{order}.xml")
    before = fingerprint(model)
    assert wcompress.evaluate(linear(gaussian(5, 21)), model).outputs[0].relative_error < 0.3
    assert fingerprint(model) == before
    for _ in range(2):
        with pytest.warns(WcompressWarning, match="already compressed"):
            assert is_the_golden_weight(compress_weights(model))


@pytest.mark.parametrize("flags", ["--mode int3_sym", "--mode int3_sym --bits 5"])
def test_the_command_writes_3_bits_in_this_runtimes_order_and_says_so(cli, tmp_path, flags):
    ov.save_model(stack(layers=12), tmp_path / "model.xml")
    status, out, _ = cli("compress", tmp_path / "model.xml", "-o", tmp_path / "out", *flags.split())
    model = CORE.read_model(tmp_path / "out" / "openvino_model.xml")
    assert (status, "This model needs OpenVINO 2026." in out) == (0, True)
    assert model.get_rt_info(["wcompress", "u3_order"]).value in ("planes", "stream")
    assert relative_error(run(model)[0], run(stack(layers=12))[0]) < 0.8
