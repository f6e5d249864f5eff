"""Products in 16-bit integers are as near to the true ones as f16's would be, in any layout and at any size."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from wcompress.primitives import matmul
from wcompress.primitives.arrays import FLOAT_TYPES
from wcompress.primitives.matmul import Codes, Packed, add_square, product

from ..sanitizers import needs_sanitizers, sanitized

pytestmark = pytest.mark.windows
with_the_kernel = pytest.mark.skipif(matmul.kernels() is None, reason="the kernel needs AVX2")
SIZES = st.sampled_from([1, 2, 7, 16, 17, 100, 129, 513, 1100])


@pytest.fixture(params=["as built", "NumPy"])
def any_way(request, monkeypatch):
    if request.param == "NumPy":
        monkeypatch.setattr(matmul, "kernels", lambda: None)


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
    *[st.sampled_from(["rows", "columns", "strided", "reversed"])] * 2,
)
def test_any_shape_type_and_layout(any_way, height, width, depth, dtype, left_layout, right_layout):
    left, right = drawn(height, depth, left_layout), drawn(width, depth, right_layout, dtype, 1)
    assert error(product(left, right), left, right) < 1e-4


@pytest.mark.parametrize("size", [1e-25, 1e-15, 1e18])
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_tiny_and_huge_values_keep_their_precision(any_way, size, layout):
    left, right = drawn(20, 600, layout) * np.float32(size), drawn(30, 600, seed=1)
    assert error(product(left, right), left, right) < 1e-4


def test_a_channel_that_is_tiny_on_one_side_and_huge_on_the_other_counts_like_any(any_way):
    left, right, factors = drawn(20, 600), drawn(30, 600, seed=1), np.float32(1e5) ** (np.arange(600) % 50 == 0)
    assert error(product(Packed(left / factors), right * factors), left, right) < 1e-4


def test_rows_that_are_alike_do_not_overflow(any_way):
    rows = np.concatenate([np.ones((1, 1024)), np.eye(2, 1024), -np.ones((1, 1024)), np.zeros((1, 1024))])
    np.testing.assert_allclose(product(rows, rows), rows @ rows.T, rtol=1e-3)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_a_value_that_is_not_finite_spoils_its_own_row_alone(any_way, bad, layout):
    left, right = drawn(20, 600, layout), drawn(30, 600)
    left[3, 599] = bad
    assert np.isfinite(product(left, right)).sum(1).tolist() == [30] * 3 + [0] + [30] * 16


def test_sums_grow_in_place_and_a_square_stays_symmetric(any_way):
    rows, square, cross = drawn(500, 300, "columns"), np.zeros((500, 500), np.float32), np.zeros((500, 80), np.float32)
    for piece in (rows[:, :100], rows[:, 100:100], rows[:, 100:]):
        add_square(square, piece)
        product(Packed(piece), piece[:40], cross[:, 40:])
    assert max(error(square, rows, rows), error(cross[:, 40:], rows, rows[:40])) < 1e-4
    assert (abs(square - square.T).max() < 1e-3, cross[:, :40].any()) == (True, False)


@pytest.mark.parametrize("threads", [1, 5])
def test_the_number_of_threads_changes_no_bit(any_way, monkeypatch, threads):
    left, right = drawn(700, 700), drawn(900, 700, "columns")
    usual = product(left, right)
    monkeypatch.setattr(matmul, "usable_cores", lambda: threads)
    assert np.array_equal(product(left, right), usual)


@with_the_kernel
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("is_signed", [False, True])
def test_integer_codes_are_multiplied_as_what_they_stand_for(bits, is_signed):
    rng, left = np.random.default_rng(0), drawn(9, 96)
    levels = rng.integers(0, 2**bits, (70, 3, 32)) - is_signed * 2 ** (bits - 1)
    scale, zero_point = rng.random((70, 3)).astype(np.float16), rng.integers(0, 9, (70, 3))
    flat = levels.reshape(70, -1) % 2**bits
    codes = (flat if bits == 8 else flat[:, ::2] + 16 * flat[:, 1::2]).astype(np.uint8)
    right = ((levels - zero_point[..., None]) * scale[..., None].astype(float)).reshape(70, -1)
    assert error(product(left, Codes(codes, bits, is_signed, scale, zero_point)), left, right) < 1e-4


@with_the_kernel
def test_the_kernel_refuses_buffers_that_do_not_fit():
    kernels, values = matmul.kernels(), np.zeros((16, 32), np.float32)
    panel = bytearray(kernels.panel_bytes(32))
    for call, *arguments in [
        (kernels.pack, values, 0, panel[:-1]),
        (kernels.pack, values, 1, panel),
        (kernels.pack, values[::2, ::2], 0, bytearray(kernels.panel_bytes(16))),
        (kernels.multiply, panel, panel, 32, values, False),
        (kernels.multiply, panel, panel, 64, values[:, :16], False),
        (kernels.decode, 4, False, bytes(255), bytes(64), bytes(64), values),
    ]:
        with pytest.raises(ValueError, match="wrong shape or type"):
            call(*arguments)


EXERCISE = """
import itertools
import numpy as np
import _products
from wcompress.primitives import matmul

matmul.kernels = lambda: _products
sizes, rng = [1, 7, 16, 17, 130, 513], np.random.default_rng(0)
for height, width, depth, order, dtype in itertools.product(sizes, sizes, sizes, "CF", matmul.FLOAT_TYPES):
    left, right = (rng.random((rows, depth)).astype(dtype, order) for rows in (height, width))
    found = matmul.product(left, right, np.zeros((height, width), np.float32))
    assert np.allclose(found, left.astype(float) @ right.astype(float).T, rtol=1e-2, atol=1e-3)
for bits, grid in itertools.product([4, 8], [np.ones((3, 1)), np.ones((3, 5))]):
    assert not matmul.Codes(np.zeros((3, 10 * bits), np.uint8), bits, True, grid, 0 * grid)[:].any()
"""


@with_the_kernel
@needs_sanitizers
@pytest.mark.slow
def test_the_sanitizers_find_nothing(tmp_path):
    subprocess.run([sys.executable, "-c", EXERCISE], cwd=tmp_path, env=sanitized("_products", tmp_path), check=True)
