"""Every mode: what the runtime computes, what it keeps compressed, and the error beside NNCF's."""

import warnings

import nncf
import numpy as np
import openvino as ov
import openvino.opset13 as op
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import wcompress
from wcompress import WcompressError, WcompressWarning, compress_weights, primitives
from wcompress.core.hardware import CPU
from wcompress.core.weight import Role
from wcompress.frameworks.openvino.target import GraphTarget
from wcompress.ir.three_bits import as_the_runtime_reads
from wcompress.primitives.formats import FORMATS
from wcompress.primitives.packing import pack, unpack
from wcompress.primitives.tables import Levels

from ..algorithms.test_algorithms import activations
from ..graphs import (
    CORE,
    compressed,
    fingerprint,
    gaussian,
    linear,
    parameter,
    relative_error,
    run,
    runtime_weight_types,
    stack,
    weight,
)
from .test_calibration import batches

pytestmark = [pytest.mark.runtime, pytest.mark.filterwarnings("ignore:The CPU expands")]

CODEBOOK = np.float32([-8, -5, -3, -2, -1, 0, 1, 2, 3, 5, 8])
NEWER = [name for name, fmt in FORMATS.items() if fmt.bits < 4 or fmt.table is not None]
VALUES = np.random.default_rng(0).standard_t(6, (64, 128)).astype(np.float32) / 20


def options(mode, package=wcompress):
    advanced = package.AdvancedCompressionParameters(codebook=CODEBOOK) if mode == "codebook" else None
    size = FORMATS[mode].group_size or 32
    return {
        "mode": package.CompressWeightsMode(mode),
        "group_size": size,
        "all_layers": True,
        "advanced_parameters": advanced,
    }


def matrix_in(model):
    """The weight as the runtime decompresses it."""
    compiled = CORE.compile_model(
        model, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
    )
    return np.concatenate([compiled([rows])[0] for rows in np.split(np.eye(128, dtype=np.float32), 8)]).T


def test_every_mode_of_nncfs_has_a_format():
    assert {mode.value for mode in nncf.CompressWeightsMode} <= set(FORMATS) == set(wcompress.CompressWeightsMode)


@pytest.mark.parametrize("mode", [mode for mode in NEWER if not mode.endswith("_asym")])
def test_the_error_is_no_higher_than_nncfs_and_falls_with_effort(mode):
    fresh, data = np.concatenate([activations(16, seed) for seed in range(90, 99)]), batches(64)

    def error(model):
        return relative_error(fresh @ matrix_in(model).T, fresh @ VALUES.T)

    learns = {"dataset": nncf.Dataset(data[:4])} if mode == "adaptive_codebook" else {}
    theirs = nncf.compress_weights(linear(VALUES), **options(mode, nncf), **learns)
    fast = compress_weights(linear(VALUES), **options(mode), effort="fast")
    usual, best = (compress_weights(linear(VALUES), **options(mode), dataset=data, gptq=gptq) for gptq in (False, True))
    assert error(best) < error(usual) <= min(error(theirs), error(fast)) * 1.001
    if not learns:
        assert relative_error(matrix_in(fast), VALUES) <= relative_error(matrix_in(theirs), VALUES) * 1.002


@pytest.mark.parametrize("mode", [mode for mode in NEWER if mode != "codebook"])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_saved_model_a_torch_layer_and_the_primitive_hold_the_same_values(mode, transposed, tmp_path):
    values, size = VALUES[:33], options(mode)["group_size"]  # an odd count, so that runs of codes straddle rows
    x = parameter(16, 128)
    model = ov.Model([op.matmul(x, weight(values if transposed else values.T.copy()), False, transposed)], [x])
    planned = wcompress.plan_compression(model, **options(mode)).file_bytes
    ov.save_model(compress_weights(model, **options(mode), effort="fast"), tmp_path / "model.xml", False)
    padding = 0 if as_the_runtime_reads(FORMATS["int3_sym"]).split_planes else 15  # 2026.5 aligns each constant
    assert 0 <= (tmp_path / "model.bin").stat().st_size - planned <= padding
    expected = primitives.compress(values, mode, group_size=size).decompress()
    np.testing.assert_array_equal(expected, primitives.compress_decompress(values, mode, group_size=size))
    saved = CORE.read_model(tmp_path / "model.xml")
    assert relative_error(matrix_in(saved), expected) < 1e-3
    named = "int4 codebook" if FORMATS[mode].table_type else mode
    assert [info.precision for info in GraphTarget({"": saved}).weights] == [f"{named}, groups of {size}"]

    layer = nn.Linear(128, 33) if transposed else nn.Embedding(33, 128)
    layer.weight.data = torch.tensor(values)
    wcompress.save_packed(compress_weights(layer, **options(mode), effort="fast"), tmp_path / "packed")
    loaded = wcompress.load_packed(nn.Linear(128, 33) if transposed else nn.Embedding(33, 128), tmp_path / "packed")
    assert relative_error(loaded.weight if transposed else loaded(torch.arange(33)), expected) < 1e-3


@pytest.mark.parametrize("mode", FORMATS)
def test_the_runtime_keeps_what_we_say_it_keeps_and_the_rest_has_a_warning(mode):
    model, fmt = stack(layers=1), as_the_runtime_reads(FORMATS[mode])
    with warnings.catch_warnings(record=True, action="always") as caught:
        compressed(model, **options(mode))
    kept = [CPU.keeps(fmt, role) for role in (Role.EMBEDDING, Role.LINEAR, Role.HEAD)]
    assert any("expands" in str(warning.message) for warning in caught) == (not all(kept))
    assert runtime_weight_types(model).count(fmt.storage) >= sum(kept)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"mode": "nf4"}, ("int8_asym", -1, "nf4", 128)),
        ({"mode": "mxfp4"}, ("mxfp8_e4m3", 32, "mxfp4", 32)),
        ({"mode": "fp8_e4m3", "group_size": 64}, ("fp8_e4m3", 64, "fp8_e4m3", 64)),
        ({"mode": "int4_sym", "backup_mode": nncf.BackupMode.MXFP8_E4M3}, ("mxfp8_e4m3", 32, "int4_sym", 128)),
        ({"mode": "int8_asym", "group_size": 32}, ("int8_asym", -1, "int8_asym", 32)),
        ({"rules": [wcompress.Rule("layer0", "NVFP4")]}, ("int8_asym", -1, "nvfp4", 16)),
    ],
)
def test_backups_and_group_sizes(arguments, expected):
    model = stack()
    before, (embedding, layer, *_) = run(model)[0], compressed(model, **arguments, effort=None).values()
    assert (embedding.mode, embedding.group_size, layer.mode, layer.group_size) == expected
    assert relative_error(run(model)[0], before) < 0.25


@pytest.mark.parametrize("mode", NEWER)
@pytest.mark.parametrize("size", [0, 1e-8, 1e-4, 3e3, 1e7])
def test_extreme_weights_stay_healthy_or_are_kept(mode, size):
    values = VALUES * np.float32(size)
    values[3], values[5, :32] = 0, values[5, 0]
    found = matrix_in(compress_weights(linear(values), **options(mode)))
    assert np.abs(found[3]).max() <= 1e-3 * size + 1e-6 * (not size)
    assert not size or relative_error(found, values) < {2: 0.45, 3: 0.25, 4: 0.2, 8: 0.04}[FORMATS[mode].bits]


@pytest.mark.parametrize("mode", ["nf4", "int3_sym", "adaptive_codebook"])
def test_nan_is_named(mode):
    values = VALUES.copy()
    values[2, 7] = np.nan
    with pytest.raises(WcompressError, match=r"w holds 1 NaN value \(first at \[2, 7\]\)"):
        compress_weights(linear(values), **options(mode))


def test_a_learned_codebook_beats_the_fixed_one_on_weights_of_another_shape():
    values = np.random.default_rng(0).uniform(-1, 1, (64, 128)).astype(np.float32)

    def error(mode, **fields):
        advanced = nncf.AdvancedCompressionParameters(
            adaptive_codebook_params=wcompress.AdvancedAdaptiveCodebookParameters(**fields)
        )
        model = compress_weights(linear(values), **options(mode) | {"advanced_parameters": advanced}, effort="fast")
        return relative_error(matrix_in(model), values)

    finer = error("adaptive_codebook", num_elements=64, value_type=nncf.tensor.TensorDataType.int8)
    assert 2 * finer < error("adaptive_codebook") < 0.85 * error("cb4")


def test_a_codebook_may_be_a_list_or_a_tensor_of_any_type():
    tensor = ov.Tensor(ov.Type.f8e4m3, ov.Shape([len(CODEBOOK)]))
    np.asarray(tensor.data).view(np.uint8)[:] = CODEBOOK.astype("float8_e4m3fn").view(np.uint8)
    forms = (CODEBOOK[::-1].tolist(), CODEBOOK.astype(np.int8), tensor)
    models = [
        compress_weights(linear(VALUES), "codebook", all_layers=True, advanced_parameters={"codebook": x})
        for x in forms
    ]
    assert fingerprint(models[0]) == fingerprint(models[1]) == fingerprint(models[2])
    for bad in ([1], [[1, 2]], [1, 1.0001], [0, 1e6], range(300), "ab"):
        with pytest.raises(WcompressError, match="The codebook"):
            compress_weights(linear(VALUES), "codebook", advanced_parameters={"codebook": bad})


@pytest.mark.parametrize("mode", ["int2_sym", "int2_asym", "int3_asym", "int4_asym", "int8_asym"])
def test_the_runtime_computes_every_candidate_scheme_rightly_and_others_are_refused(mode):
    values, x = gaussian(64, 1536), gaussian(16, 1536)
    for size in (*CPU.candidate_sizes, -1):
        model = compress_weights(linear(values), mode, group_size=size, all_layers=True, effort="fast")
        assert (
            relative_error(run(model, [x])[0], x @ primitives.compress_decompress(values, mode, group_size=size).T)
            < 2e-3
        )
    with warnings.catch_warnings(action="ignore"), pytest.raises(WcompressError, match="groups of 96 on every CPU"):
        wcompress.plan_compression(linear(values), mode=mode, group_size=96, all_layers=True)


def test_a_device_that_expands_the_mode_has_a_warning():
    with pytest.warns(WcompressWarning, match="The GPU expands nf4 weights"):
        wcompress.plan_compression(stack(), mode="nf4", for_device="gpu")


@pytest.mark.parametrize("mode", ["int2_asym", "int2_sym", "int3_sym", "int3_asym"])
@pytest.mark.parametrize("count", [1, 7, 8, 29])
def test_narrow_codes_are_packed_as_openvino_packs_them(mode, count):
    fmt = as_the_runtime_reads(FORMATS[mode])
    codes = np.random.default_rng(count).integers(fmt.lowest, fmt.highest + 1, count)
    packed, tensor = pack(codes, fmt), ov.Tensor(getattr(ov.Type, fmt.storage), ov.Shape([count]))
    np.asarray(tensor.data).view(np.uint8)[:] = packed
    np.testing.assert_array_equal(ov.op.Constant(tensor).get_data(dtype=np.int32, copy=True), codes + fmt.offset)
    np.testing.assert_array_equal(unpack(packed, fmt, count), codes)
    np.testing.assert_array_equal(unpack(pack(torch.tensor(codes), fmt), fmt, count), codes)


@settings(max_examples=30)
@given(st.lists(st.floats(-400, 400, width=16), min_size=2, max_size=256, unique=True), st.integers(0, 9))
def test_the_level_that_is_looked_up_is_the_nearest(table, seed):
    levels = Levels(tuple(table))
    steps = np.concatenate(
        [gaussian(500, seed=seed) * 200, levels.values, np.nextafter(levels.bounds[:-1], np.float32(1e9))]
    )
    least = np.abs(steps[:, None] - levels.values).min(1)
    np.testing.assert_allclose(np.abs(steps - levels.nearest(steps)), least, rtol=1e-5, atol=1e-9)
