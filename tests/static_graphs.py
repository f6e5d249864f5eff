"""Small networks for static int8, with data whose channels differ as real ones do."""

import numpy as np
import openvino as ov
import openvino.opset13 as opset

from .graphs import gaussian, parameter, weight


def convolution(x, name, shape, stride=1):
    pads, seed = [shape[-1] // 2] * 2, sum(map(ord, name))
    kernel = weight(gaussian(*shape, seed=seed) * np.float32(np.sqrt(2 / np.prod(shape[-3:]))), name)
    build = opset.group_convolution if len(shape) == 5 else opset.convolution
    y = build(x, kernel, [stride] * 2, pads, pads, [1, 1], name=f"{name}/layer")
    return opset.add(y, 0.1 * gaussian(1, y.get_output_partial_shape(0)[1].get_length(), 1, 1, seed=seed))


def residual_network():
    """A stem that pools, a block with a plain shortcut, one with a projection, a depthwise layer and a head."""
    x = parameter(1, 3, 32, 32)
    y = opset.relu(convolution(x, "stem", (32, 3, 3, 3)))
    y = opset.max_pool(y, [2, 2], [1, 1], [0, 0], [0, 0], [2, 2]).output(0)
    y = opset.relu(opset.add(convolution(opset.relu(convolution(y, "a", (32, 32, 3, 3))), "b", (32, 32, 1, 1)), y))
    branch = convolution(opset.relu(convolution(y, "c", (64, 32, 3, 3), 2)), "d", (64, 64, 1, 1))
    y = opset.relu(opset.add(branch, convolution(y, "projection", (64, 32, 1, 1), 2)))
    y = opset.reduce_mean(opset.relu(convolution(y, "depthwise", (64, 1, 1, 3, 3))), [2, 3])
    logits = opset.matmul(y, weight(gaussian(16, 64) / 8, "head"), False, True, name="head/layer")
    logits.output(0).set_names({"logits"})
    return ov.Model([logits], [x])


def factors():
    """As a decomposed layer: no bias and no activation stand between the convolutions."""
    x = parameter(1, 3, 32, 32)
    y = opset.relu(convolution(x, "stem", (32, 3, 3, 3)))
    for at, name in enumerate(("down", "core", "up")):
        kernel = gaussian(32, 32, 1, 1, seed=at) * np.linspace(0.02, 0.3, 32, dtype="f").reshape(-1, 1, 1, 1)
        y = opset.convolution(y, weight(kernel, name), [1, 1], [0, 0], [0, 0], [1, 1], name=f"{name}/layer")
    y.output(0).set_names({"features"})
    return ov.Model([y], [x])


def pictures(count, seed=0):
    return [gaussian(1, 3, 32, 32, seed=seed + at) + gaussian(1, 3, 1, 1, seed=seed + at) for at in range(count)]


def feed_forward():
    """Its second weight is stored as [inputs, outputs]."""
    x = parameter(1, 48, 64)
    y = opset.gelu(opset.matmul(x, weight(gaussian(128, 64) / 8 / LOUDNESS, "up"), False, True), "erf")
    y = opset.matmul(y, weight(gaussian(128, 64, seed=1) / 11, "down"), False, False)
    y.output(0).set_names({"states"})
    return ov.Model([y], [x])


LOUDNESS = np.where(np.arange(64) % 16, 1, 40).astype(np.float32)


def tokens(count, seed=0):
    """A few channels are loud, and lie far from zero."""
    return [(gaussian(1, 48, 64, seed=seed + at) + 3 * (LOUDNESS > 1)).astype("f") * LOUDNESS for at in range(count)]
