"""Each rule of the backward pass, against Torch's autograd."""

import numpy as np
import openvino as ov
import openvino.opset1 as op1
import openvino.opset10 as op10
import openvino.opset15 as op
import pytest
import torch
import torch.nn.functional as F

from wcompress.runtime.backward.chain import RULES, gradients_of
from wcompress.runtime.backward.expressions import NoRuleError, Tensor, node_of

from ..graphs import gaussian, run

pytestmark = pytest.mark.runtime

X, ROW, IMAGE, HEADS = (2, 3, 8), (3, 1), (2, 4, 7, 8), (2, 3, 5, 8)
MASK, PICKS = gaussian(5, 5) + 9 * np.eye(5) > 0, np.array([[[2, 0], [1, 7], [3, 4]]] * 2)
CHANNELS = np.abs(gaussian(4, 4)) + 0.5
CASES = {}


def case(name, ours, theirs, *shapes):
    CASES[name] = ours, theirs, shapes or (X,)


def positive(function):
    return lambda x, *others: function(abs(x) if torch.is_tensor(x) else op.absolute(x), *others)


for name, theirs in {
    **{name: getattr(torch, name) for name in ("negative", "absolute", "exp", "sin", "cos", "erf", "tanh", "sigmoid")},
    **{"relu": F.relu, "softplus": F.softplus, "mish": F.mish, "swish": F.silu},
}.items():
    case(name, getattr(op, name), theirs)
for name in ("add", "subtract", "multiply", "divide", "maximum", "minimum"):
    case(name, getattr(op, name), getattr(torch, name), X, ROW)
for name in ("sqrt", "log"):
    case(name, positive(getattr(op, name)), positive(getattr(torch, name)))
for name, theirs in {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin, "l2": None}.items():
    for keep in (False, True):
        case(
            f"reduce {name} {keep}",
            lambda x, name=name, keep=keep: getattr(op, f"reduce_{name}")(x, [0, -1], keep),
            lambda x, f=theirs or torch.linalg.vector_norm, keep=keep: f(x, dim=(0, -1), keepdim=keep),
        )
for left in (False, True):
    for right in (False, True):
        case(
            f"matmul {left} {right}",
            lambda a, b, left=left, right=right: op.matmul(a, b, left, right),
            lambda a, b, left=left, right=right: (a.mT if left else a) @ (b.mT if right else b),
            (2, 4, 4),
            (4, 4),
        )
case("batched matmul", lambda a, b: op.matmul(a, b, False, True), lambda a, b: a @ b.mT, (2, 1, 4, 8), (3, 5, 8))
case("hswish", lambda x: op.hswish(x + x + x), lambda x: F.hardswish(3 * x))
case("hsigmoid", lambda x: op.hsigmoid(x + x + x), lambda x: F.hardsigmoid(3 * x))
case("swish with beta", lambda x: op.swish(x, np.float32(1.7)), lambda x: x * torch.sigmoid(1.7 * x))
case("gelu", lambda x: op.gelu(x, "erf"), F.gelu)
case("gelu by tanh", lambda x: op.gelu(x, "tanh"), lambda x: F.gelu(x, approximate="tanh"))
case("elu", lambda x: op.elu(x, 0.7), lambda x: F.elu(x, 0.7))
case("prelu", lambda x: op.prelu(x, CHANNELS[0]), lambda x: F.prelu(x, torch.tensor(CHANNELS[0])), IMAGE)
case("clamp", lambda x: op.clamp(x, -0.5, 1), lambda x: x.clamp(-0.5, 1))
case("convert", lambda x: op.convert(op.relu(op.convert(x, "f16")), "f32"), F.relu)
case("convert like", op.convert_like, lambda x, like: x + 0 * like.sum(), X, ROW)
case("power", positive(op.power), positive(torch.pow), X, ROW)
case("square", lambda x: op.power(x, np.float32(2)), torch.square)
case("squared difference", op.squared_difference, lambda a, b: (a - b) ** 2, X, ROW)
case("select", lambda a, b: op.select(MASK, a, b), lambda a, b: a.where(torch.tensor(MASK), b), (2, 5, 5), (5,))
case("reshape", lambda x: op.reshape(x, [0, -1], True), lambda x: x.flatten(1))
case("squeeze", lambda x: op.squeeze(op.unsqueeze(x, [1, 2]), 1), lambda x: x[:, None])
case("transpose", lambda x: op.transpose(x, [1, 2, 0]), lambda x: x.permute(1, 2, 0))
case("broadcast", lambda x: op.broadcast(x, [2, 3, 8]), lambda x: x.expand(2, 3, 8), ROW)
case("slice", lambda x: op.slice(x, [-2], [-99], [-2], [-1]), lambda x: x[..., [6, 4, 2, 0]])
case("strided slice", lambda x: op.strided_slice(x, [0, 1], [2, 3], [1, 1], [0, 0], [0, 0]), lambda x: x[:, 1:])
case("concat", lambda a, b: op.concat([a, b, a], 0), lambda a, b: torch.cat([a, b, a]), X, (1, 3, 8))
case("split", lambda x: op.split(x, -1, 2).output(1), lambda x: x[..., 4:])
case("variadic split", lambda x: op.variadic_split(x, 2, [3, -1]).output(0), lambda x: x[..., :3])
case("gather", lambda x: op.gather(x, [2, -1, 2], 2), lambda x: x[..., [2, -1, 2]])
case("gather elements", lambda x: op.gather_elements(x, PICKS, 2), lambda x: x.gather(2, torch.tensor(PICKS)))
case("gather nd", lambda x: op.gather_nd(x, [[1, 2], [1, 2], [0, 1]]), lambda x: x[[1, 1, 0], [2, 2, 1]])
case("tile", lambda x: op.tile(x, [1, 2, 3]), lambda x: x.tile(1, 2, 3))
case("roll", lambda x: op.roll(x, [3], [2]), lambda x: x.roll(3, 2))
case("pad", lambda x: op.pad(x, [0, 0, 2], [0, 0, 1], "constant", np.float32(5)), lambda x: F.pad(x, (2, 1), value=5))
case("reflect", lambda x: op.pad(x, [0, 0, 2], [0, 0, 1], "reflect"), lambda x: F.pad(x, (2, 1), "reflect"))
case("depth to space", lambda x: op.depth_to_space(x, "depth_first", 2), lambda x: F.pixel_shuffle(x, 2), IMAGE)
case(
    "space to depth", lambda x: op.space_to_depth(x, "depth_first", 2), lambda x: F.pixel_unshuffle(x, 2), (2, 3, 4, 6)
)
case("top k", lambda x: op.topk(x, 3, -1, "max", "value").output(0), lambda x: x.topk(3).values)
for reduction, theirs in (("none", torch.scatter), ("sum", torch.scatter_add)):
    case(
        f"scatter {reduction}",
        lambda x, new, reduction=reduction: op.scatter_elements_update(x, PICKS, new, 2, reduction),
        lambda x, new, f=theirs: f(x, 2, torch.tensor(PICKS), new),
        X,
        PICKS.shape,
    )
case(
    "scatter nd",
    lambda x, new: op.scatter_nd_update(x, [[1]], new),
    lambda x, new: torch.cat([x[:1], new]),
    X,
    (1, 3, 8),
)
case("cumsum", lambda x: op.cumsum(x, 1), lambda x: x.cumsum(1))
case("softmax", lambda x: op.softmax(x, 1), lambda x: x.softmax(1))
case("log softmax", lambda x: op.log_softmax(x, -1), lambda x: x.log_softmax(-1))
case("layer norm", lambda x: op.mvn(x, [-1], True, 0.1, "inside_sqrt"), lambda x: F.layer_norm(x, [8], eps=0.1))
case(
    "mvn",
    lambda x: op.mvn(x, [-1], True, 0.1, "outside_sqrt"),
    lambda x: (x - x.mean(-1, True)) / (x.std(-1, correction=0, keepdim=True) + 0.1),
)
case("centring", lambda x: op.mvn(x, [1], False, 0.1, "inside_sqrt"), lambda x: x - x.mean(1, True))
case("unit length", lambda x: op.normalize_l2(x, [2], 1e-12, "max"), lambda x: F.normalize(x, dim=2))
case("nearly unit", lambda x: op.normalize_l2(x, [2], 2.0, "add"), lambda x: x / (x.square().sum(2, True) + 2).sqrt())
case(
    "group norm",
    lambda x: op.group_normalization(x, *CHANNELS[:2], 2, 0.1),
    lambda x: F.group_norm(x, 2, *torch.tensor(CHANNELS[:2]), 0.1),
    IMAGE,
)
case(
    "batch norm",
    lambda x: op.batch_norm_inference(x, *CHANNELS, 0.1),
    lambda x: F.batch_norm(x, *torch.tensor(CHANNELS[[2, 3, 0, 1]]), eps=0.1),
    IMAGE,
)
attend, theirs = op.scaled_dot_product_attention, F.scaled_dot_product_attention
case("attention", attend, theirs, HEADS, (2, 1, 6, 8), (2, 1, 6, 8))
case("causal", lambda *x: attend(*x, causal=True), lambda *x, f=theirs: f(*x, is_causal=True), *[HEADS] * 3)
case("masked", lambda *x: attend(*x, MASK), lambda *x, f=theirs: f(*x, torch.tensor(MASK)), *[HEADS] * 3)
case(
    "biased", lambda *x: attend(*x, np.float32(0.2)), lambda *x, f=theirs: f(*x, scale=0.2), *[HEADS] * 3, (1, 3, 5, 5)
)
case(
    "attention with a sink",
    lambda *x: node_of(
        "ScaledDotProductAttention",
        *(Tensor(each.output(0)) for each in x),
        np.zeros((5, 5), np.float32),
        0.2,
        np.ones((1, 3, 1, 1), np.float32),
        causal=False,
    ),
    lambda q, k, v: F.pad(q @ k.mT * 0.2, (0, 1), value=1).softmax(-1)[..., :-1] @ v,
    *[HEADS] * 3,
)
for stride, dilation in ((1, 1), (2, 1), (3, 2)):
    settings = [stride] * 2, [1, 0], [1, 0], [dilation] * 2
    case(
        f"convolution {stride}",
        lambda x, w, settings=settings: op.convolution(x, w, *settings),
        lambda x, w, s=stride, d=dilation: F.conv2d(x, w, None, s, (1, 0), d),
        IMAGE,
        (5, 4, 3, 2),
    )
for mode, pads in (("same_upper", (0, 1)), ("same_lower", (1, 0))):
    case(
        mode,
        lambda x, w, mode=mode: op.convolution(x, w, [2], [0], [0], [1], mode),
        lambda x, w, pads=pads: F.conv1d(F.pad(x, pads), w, stride=2),
        X,
        (5, 3, 3),
    )
case(
    "grouped",
    lambda x, w: op.group_convolution(x, w, [2, 1], [1, 1], [1, 1], [1, 1]),
    lambda x, w: F.conv2d(x, w.flatten(0, 1), None, (2, 1), 1, groups=2),
    IMAGE,
    (2, 3, 2, 3, 3),
)
for groups, build in ((1, op.convolution_backprop_data), (2, op.group_convolution_backprop_data)):
    kernel = gaussian(4, 3, 3, 3)
    grouped = kernel.reshape(2, 2, 3, 3, 3) if groups > 1 else kernel
    case(
        f"transposed {groups}",
        lambda x, build=build, w=grouped: build(
            x, w, [2, 2], pads_begin=[1, 1], pads_end=[1, 1], output_padding=[1, 0]
        ),
        lambda x, g=groups, w=kernel: F.conv_transpose2d(x, torch.tensor(w), None, 2, 1, (1, 0), g),
        IMAGE,
    )
for excludes in (False, True):
    case(
        f"average {excludes}",
        lambda x, excludes=excludes: op.avg_pool(
            x, [2, 2], [1, 1], [1, 1], [3, 3], excludes, "ceil" if excludes else "floor"
        ),
        lambda x, excludes=excludes: F.avg_pool2d(x, 3, 2, 1, excludes, not excludes),
        IMAGE,
    )
case("max pool", lambda x: op1.max_pool(x, [2, 2], [1, 1], [1, 1], [3, 3]), lambda x: F.max_pool2d(x, 3, 2, 1), IMAGE)
case(
    "dilated max pool",
    lambda x: op.max_pool(x, [1], [2], [0], [0], [2], axis=2).output(0),
    lambda x: F.max_pool1d(x, 2, 1, dilation=2),
)
case("adaptive", lambda x: op.adaptive_avg_pool(x, [3, 1]), lambda x: F.adaptive_avg_pool2d(x, (3, 1)), IMAGE)
case(
    "bilinear",
    lambda x: op.interpolate(x, [11, 5], "linear_onnx", "sizes", axes=[2, 3]),
    lambda x: F.interpolate(x, (11, 5), mode="bilinear"),
    IMAGE,
)
case(
    "nearest",
    lambda x: op10.interpolate(x, [14, 16], np.float32([2, 2]), "nearest", "scales", axes=[2, 3]),
    lambda x: F.interpolate(x, scale_factor=2),
    IMAGE,
)


def built(name, is_dynamic=False):
    ours, _, shapes = CASES[name]
    first = [-1, *shapes[0][1:]] if is_dynamic else shapes[0]
    inputs = [op.parameter(shape, np.float32) for shape in (first, *shapes[1:])]
    output = ours(*inputs)
    return inputs, output.output(0) if isinstance(output, ov.Node) else output


@pytest.mark.parametrize("name", CASES)
def test_a_rule_gives_torchs_gradient(name):
    _, theirs, shapes = CASES[name]
    tensors = [torch.tensor(gaussian(*shape, seed=index), requires_grad=True) for index, shape in enumerate(shapes)]
    result = theirs(*tensors)
    seed = gaussian(*result.shape, seed=9)
    expected = torch.autograd.grad(result, tensors, torch.tensor(seed))
    for is_dynamic in (False, True):
        (inputs, output), given = built(name, is_dynamic), op.parameter(seed.shape, np.float32)
        gradients = gradients_of([(output, Tensor(given.output(0)))], [each.output(0) for each in inputs])
        model = ov.Model([op.result(each.output) for each in gradients], [*inputs, given])
        for ours, wanted in zip(run(model, [*(x.detach().numpy() for x in tensors), seed]), expected, strict=True):
            np.testing.assert_allclose(ours, wanted.numpy(), rtol=2e-3, atol=2e-5, strict=True)


def test_every_rule_has_a_case():
    models = (ov.Model([op.result(output)], inputs) for inputs, output in map(built, CASES))
    tested = {node.get_type_name() for model in models for node in model.get_ops()}
    assert RULES.keys() - tested == {"Hosted"}  # routed experts, whose case is in test_experts_and_loops.py


def test_an_operation_with_no_rule_is_named():
    x = op.parameter(X, np.float32)
    with pytest.raises(NoRuleError, match="no rule for Atan"):
        gradients_of([(op.atan(x).output(0), Tensor(x.output(0)))], [x.output(0)])
