"""With its weights' products on the native kernel, a graph gives what the runtime alone does."""

import numpy as np
import openvino as ov
import openvino.opset13 as op
import pytest

from wcompress import compress_weights
from wcompress.primitives.units import kernels
from wcompress.runtime import reuse, staged
from wcompress.runtime.backward.cuts import Probe
from wcompress.runtime.backward.passes import Backward
from wcompress.runtime.stepwise import outputs_for_few_tokens

from ..graphs import gaussian, parameter, relative_error, run, weight

pytestmark = [pytest.mark.runtime, pytest.mark.skipif(kernels() is None, reason="the kernel needs AVX2")]
X = gaussian(2, 9, 256)


@pytest.fixture
def products(monkeypatch):
    done, original = [], staged.product
    monkeypatch.setattr(staged, "product", lambda left, right: done.append(right) or original(left, right))
    return done


def blocks(dtype="f32", in_rows=True):
    """Two, each with two weights on one input and a third right after one of them."""
    x = start = parameter(-1, -1, 256)
    for block in range(2):
        values = [gaussian(256, 256, seed=3 * block + index) / 16 for index in range(3)]
        first, second, third = (weight(each, f"w{block}{index}", dtype) for index, each in enumerate(values))
        inner = op.matmul(op.matmul(x, first, False, in_rows), third, False, in_rows)
        x = x + op.tanh(inner) * op.matmul(x, second, False, in_rows) * weight(gaussian(256), f"gain{block}", "f16")
    return ov.Model([x, inner], [start])


def error_of(model):
    (outputs,) = outputs_for_few_tokens(model, [{"x": X}])
    return max(relative_error(*pair) for pair in zip(outputs, run(model, [X]), strict=True))


@pytest.mark.parametrize("in_rows", [True, False])
@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_float_weights_are_read_where_they_are_stored(products, dtype, in_rows):
    assert error_of(blocks(dtype, in_rows)) < 2e-3
    assert [each.itemsize for each in products] == [4 if dtype == "f32" else 2] * 6


@pytest.mark.filterwarnings("ignore::wcompress.WcompressWarning")
@pytest.mark.parametrize(
    ("mode", "group_size", "taken"),
    [("int4_asym", 32, 6), ("int4_sym", -1, 6), ("int8_asym", -1, 6), ("int8_sym", 64, 6), ("nf4", 32, 0)],
)
def test_integer_weights_are_read_as_codes_and_others_are_left_to_the_runtime(products, mode, group_size, taken):
    model = compress_weights(blocks(), mode, group_size=group_size, all_layers="4" in mode or None, effort="fast")
    assert (error_of(model) < 2e-3, len(products)) == (True, taken)


def test_without_the_kernel_the_runtime_does_it_all(products, monkeypatch):
    monkeypatch.setattr(reuse, "kernels", lambda: None)
    assert (error_of(blocks("f16")) < 1e-5, products) == (True, [])


def test_no_tokens_give_no_rows():
    (outputs,) = outputs_for_few_tokens(blocks(), [{"x": X[:, :0]}])
    assert [each.shape for each in outputs] == [(2, 0, 256)] * 2


@pytest.mark.parametrize("batches", [1, 5])
def test_a_backward_pass_multiplies_by_the_same_weights_the_other_way(products, monkeypatch, batches):
    def gradient():
        model = blocks("f16")
        backward = Backward(model, [model.get_results()[0].input_value(0)], [Probe(model.input())])
        return list(backward([{"x": X}] * batches, lambda *_: [np.ones_like(X)]))[-1].gradient

    found = gradient()
    assert {each.flags.c_contiguous for each in products} == {True, False}
    monkeypatch.setattr(reuse, "kernels", lambda: None)
    assert relative_error(found, gradient()) < 2e-3


def test_rough_products_are_as_near_as_bf16_allows(products):
    (outputs,) = outputs_for_few_tokens(blocks("f16"), [{"x": X}], rough=True)
    assert (relative_error(outputs[0], run(blocks("f16"), [X])[0]) < 2e-2, len(products)) == (True, 6)
