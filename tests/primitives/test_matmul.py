"""Products are as near to the true ones as f16's would be, or bf16's if rough, in any layout and at any size."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from wcompress.primitives import matmul, operands, units
from wcompress.primitives.arrays import FLOAT_TYPES
from wcompress.primitives.matmul import Packed, add_square, product
from wcompress.primitives.operands import Codes, widened

from ..sanitizers import needs_sanitizers, sanitized

pytestmark = pytest.mark.windows
with_the_kernel = pytest.mark.skipif(units.kernels() is None, reason="the kernel needs AVX2")
SIZES = st.sampled_from([1, 2, 7, 16, 17, 100, 129, 513, 1100])
LAYOUTS = ["rows", "columns", "strided", "reversed"]


@pytest.fixture(params=[*units.units(), None], ids=str)
def limit(request, monkeypatch):
    """Of the error, on each unit that this processor has, and on NumPy."""
    monkeypatch.setattr(matmul, "unit_for", lambda rough: request.param)
    if request.param is None:
        monkeypatch.setattr(operands, "kernels", lambda: None)
    return 2**-7 if request.param == units.ROUGH_UNIT else 1e-4


def drawn(rows, depth, layout="rows", dtype="float32", seed=0):
    values = np.random.default_rng(seed).standard_normal((2 * rows, 2 * depth)).astype(dtype)
    views = {"rows": values[:rows, :depth], "strided": values[::2, ::2], "reversed": values[::-2, :depth]}
    return views.get(layout, np.asfortranarray(values)[:rows, :depth])


def error(found, left, right):
    """Over the lengths of the two rows, which bound their product."""
    left, right = left.astype(float), right.astype(float)
    lengths = np.outer(np.linalg.norm(left, axis=1), np.linalg.norm(right, axis=1))
    return (abs(found - left @ right.T) / lengths).max()


@settings(max_examples=60, deadline=None, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    SIZES,
    SIZES,
    SIZES,
    st.sampled_from(FLOAT_TYPES),
    *[st.sampled_from(LAYOUTS)] * 2,
)
def test_any_shape_type_and_layout(limit, height, width, depth, dtype, left_layout, right_layout):
    left, right = drawn(height, depth, left_layout), drawn(width, depth, right_layout, dtype, 1)
    assert error(product(left, right), left, right) < limit


@pytest.mark.parametrize("size", [1e-25, 1e-15, 1e18])
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_tiny_and_huge_values_keep_their_precision(limit, size, layout):
    left, right = drawn(20, 600, layout) * np.float32(size), drawn(30, 600, seed=1)
    assert error(product(left, right), left, right) < limit


def test_a_channel_that_is_tiny_on_one_side_and_huge_on_the_other_counts_like_any(limit):
    left, right, factors = drawn(20, 600), drawn(30, 600, seed=1), np.float32(1e5) ** (np.arange(600) % 50 == 0)
    assert error(product(Packed(left / factors), right * factors), left, right) < limit


def test_rows_that_are_alike_do_not_overflow(limit):
    rows = np.concatenate([np.ones((1, 1024)), np.eye(2, 1024), -np.ones((1, 1024)), np.zeros((1, 1024))])
    np.testing.assert_allclose(product(rows, rows), rows @ rows.T, rtol=10 * limit)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_a_value_that_is_not_finite_spoils_its_own_row_alone(limit, bad, layout):
    left, right = drawn(20, 600, layout), drawn(30, 600)
    left[3, 599] = bad
    assert np.isfinite(product(left, right)).sum(1).tolist() == [30] * 3 + [0] + [30] * 16


def test_sums_grow_in_place_and_a_square_stays_symmetric(limit):
    rows, square, cross = drawn(500, 300, "columns"), np.zeros((500, 500), np.float32), np.zeros((500, 80), np.float32)
    for piece in (rows[:, :100], rows[:, 100:100], rows[:, 100:]):
        add_square(square, piece)
        product(Packed(piece), piece[:40], cross[:, 40:])
    assert max(error(square, rows, rows), error(cross[:, 40:], rows, rows[:40])) < limit
    assert (np.array_equal(square, square.T), cross[:, :40].any()) == (True, False)


def test_a_square_may_be_mirrored_once_at_the_end(limit):
    rows, (always, once) = drawn(300, 200, "columns"), np.zeros((2, 300, 300), np.float32)
    for piece, is_last in ((rows[:, :100], False), (rows[:, 100:], True)):
        add_square(always, piece)
        add_square(once, piece, mirrors=is_last)
    assert np.array_equal(always, once)


def test_the_integer_units_give_the_same_bits(monkeypatch):
    left, right, found = drawn(100, 1100), drawn(129, 1100, "columns", "float16"), set()
    for unit in set(units.units()) - {units.ROUGH_UNIT}:
        monkeypatch.setattr(matmul, "unit_for", lambda rough, unit=unit: unit)
        found.add(product(left, right).tobytes())
    assert len(found) == bool(units.units())


def test_only_a_rough_product_may_run_in_bf16(monkeypatch):
    monkeypatch.setattr(units, "units", lambda: ["amx", "avx512_vnni", "avx2"])
    assert (units.unit_for(rough=True), units.unit_for(rough=False)) == ("amx", "avx512_vnni")


@pytest.mark.parametrize(
    ("setting", "allowed"), [("", ["amx", "avx_vnni", "avx2"]), ("avx2_vnni", ["avx_vnni", "avx2"]), ("AVX2", ["avx2"])]
)
def test_the_limit_on_the_runtimes_instructions_holds_ours(monkeypatch, setting, allowed):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", setting)
    assert list(filter(units.allows_instructions, ["amx", "avx_vnni", "avx2"])) == allowed


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_widening_changes_no_value(limit, dtype, layout):
    stored = drawn(517, 300, layout, dtype)
    assert (widened(stored).flags.c_contiguous, np.array_equal(widened(stored), stored.astype("f4"))) == (True, True)


@pytest.mark.parametrize("threads", [1, 5])
def test_the_number_of_threads_changes_no_bit(limit, monkeypatch, threads):
    left, right = drawn(700, 700), drawn(900, 700, "columns")
    usual = product(left, right)
    monkeypatch.setattr(matmul, "usable_cores", lambda: threads)
    assert np.array_equal(product(left, right), usual)


@with_the_kernel
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("is_signed", [False, True])
def test_integer_codes_are_multiplied_as_what_they_stand_for(limit, monkeypatch, bits, is_signed):
    monkeypatch.setattr(operands, "kernels", units.kernels)
    rng, left = np.random.default_rng(0), drawn(9, 96)
    levels = rng.integers(0, 2**bits, (70, 3, 32)) - is_signed * 2 ** (bits - 1)
    scale, zero_point = rng.random((70, 3)).astype(np.float16), rng.integers(0, 9, (70, 3))
    flat = levels.reshape(70, -1) % 2**bits
    codes = (flat if bits == 8 else flat[:, ::2] + 16 * flat[:, 1::2]).astype(np.uint8)
    right = ((levels - zero_point[..., None]) * scale[..., None].astype(float)).reshape(70, -1)
    assert error(product(left, Codes(codes, bits, is_signed, scale, zero_point)), left, right) < limit


@with_the_kernel
@pytest.mark.parametrize("unit", units.units())
def test_the_kernel_refuses_buffers_that_do_not_fit(unit):
    kernels, values = units.kernels(), np.zeros((16, 32), np.float32)
    panel = bytearray(kernels.panel_bytes(unit, 32))
    with pytest.raises(ValueError, match="no such unit"):
        kernels.pack("abacus", values, 0, panel)
    for call, *arguments in [
        (kernels.pack, unit, values, 0, panel[:-1]),
        (kernels.pack, unit, values, 1, panel),
        (kernels.pack, unit, values[::2, ::2], 0, bytearray(kernels.panel_bytes(unit, 16))),
        (kernels.multiply, unit, panel, values, 0, values, False),
        (kernels.multiply, unit, panel[:-1], values, 0, values[:, :16], False),
        (kernels.multiply_codes, unit, panel, 4, False, bytes(255), bytes(64), bytes(64), values[:, :16], False),
        (kernels.decode, 4, False, bytes(255), bytes(64), bytes(64), values),
        (kernels.widen, values, 0, values[:15]),
    ]:
        with pytest.raises(ValueError, match="wrong shape or type"):
            call(*arguments)


EXERCISE = """
import itertools
import numpy as np
import _products
from wcompress.primitives import arrays, matmul, operands

matmul.kernels = operands.kernels = lambda: _products
sizes, rng = [1, 7, 16, 17, 130, 1025], np.random.default_rng(0)
for unit in _products.units():
    matmul.unit_for = lambda rough: unit
    for height, width, depth, order, dtype in itertools.product(sizes[:5], sizes[:5], sizes, "CF", arrays.FLOAT_TYPES):
        left, right = (rng.random((rows, depth)).astype(dtype, order) for rows in (height, width))
        found = matmul.product(left, right, np.zeros((height, width), np.float32))
        assert np.allclose(found, left.astype(float) @ operands.widened(right).T, rtol=1e-2, atol=1e-3)
    for bits, grid in itertools.product([4, 8], [np.ones((3, 1)), np.ones((3, 5))]):
        codes = operands.Codes(np.zeros((3, 10 * bits), np.uint8), bits, True, grid, 0 * grid)
        assert not operands.widened(codes).any() and not matmul.product(np.ones((2, 80)), codes).any()
"""


@with_the_kernel
@needs_sanitizers
@pytest.mark.slow
def test_the_sanitizers_find_nothing(tmp_path):
    subprocess.run([sys.executable, "-c", EXERCISE], cwd=tmp_path, env=sanitized("_products", tmp_path), check=True)
