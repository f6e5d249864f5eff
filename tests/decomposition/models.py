import numpy as np
import openvino as ov
import openvino.opset13 as op

from wcompress import decompose

from ..graphs import constants, gaussian, parameter, weight


def kernel(*shape, seed=0):
    return gaussian(*shape, seed=seed) * np.float32(np.sqrt(2 / np.prod(shape[1:])))


def convolution(x, values, name, strides=None, pads=None, dilations=None, auto_pad="explicit", dtype="f32"):
    ones = [1] * (values.ndim - 2)
    begin, end = pads or ([size // 2 for size in values.shape[2:]],) * 2
    constant = weight(values, f"{name}.weight", dtype)
    return op.convolution(x, constant, strides or ones, begin, end, dilations or ones, auto_pad, name=name)


def residual_net(width=32, dtype="f32", shape=(-1, 3, 12, 12)):
    """A stem, a residual block, a depthwise and a 1x1 convolution, and a head."""
    image = parameter(*shape, name="image")
    x = op.relu(convolution(image, kernel(width, 3, 3, 3), "stem", dtype=dtype))
    y = convolution(x, kernel(width, width, 3, 3, seed=1), "first", dtype=dtype)
    y = op.relu(op.add(y, 0.1 * gaussian(1, width, 1, 1)))
    x = op.relu(op.add(convolution(y, kernel(width, width, 3, 3, seed=2), "second", dtype=dtype), x))
    depthwise = weight(kernel(width, 1, 1, 3, 3), "depthwise.weight")
    x = op.group_convolution(x, depthwise, [1, 1], [1, 1], [1, 1], [1, 1])
    x = op.relu(convolution(x, kernel(width, width, 1, 1), "pointwise", dtype=dtype))
    logits = op.matmul(op.reduce_mean(x, [2, 3]), weight(kernel(10, width), "head.weight", dtype), False, True)
    logits.output(0).get_tensor().set_names({"logits"})
    return ov.Model([logits], [image])


def with_weight(model, name, values):
    constants(model)[name].output(0).replace(weight(values, name).output(0))
    return model


def images(count, seed=0, size=12):
    """Smooth, so that their patches are correlated as a photograph's are."""
    coarse = gaussian(count, 1, 3, size // 4, size // 4, seed=seed)
    return list(coarse.repeat(4, -1).repeat(4, -2) + 0.1 * gaussian(count, 1, 3, size, size, seed=seed))


def decomposed(model, **options):
    reports = []
    assert decompose(model, **options, on_report=reports.append) is model
    return reports[0]


def by_name(report):
    return {weight.name: weight for weight in report.weights}
