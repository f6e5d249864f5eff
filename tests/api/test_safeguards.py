"""A call that fails changes nothing, and no result is other than was asked without a word."""

import numpy as np
import onnx
import openvino as ov
import openvino.opset13 as op
import pytest
import torch
from torch import nn

from wcompress import INT4_ASYM, WcompressError, WcompressWarning, compress_weights, decompose
from wcompress.quantization.solving import refine, tasks

from ..graphs import constants, fingerprint, gaussian, linear, parameter, relative_error, run, stack, weight


def fail(report):
    raise RuntimeError("the caller's own fault")


def saved(model, path):
    ov.save_model(model, path, compress_to_fp16=False)
    return path.read_bytes(), path.with_suffix(".bin").read_bytes()


@pytest.mark.parametrize(
    ("function", "options"), [(compress_weights, {"mode": "int2_asym"}), (decompose, {"ranks": {"layer1.weight": 8}})]
)
def test_an_on_report_that_raises_leaves_a_graph_as_it_was(function, options, tmp_path):
    model = stack()
    model.set_rt_info("f16", ["runtime_options", "KV_CACHE_PRECISION"])
    before = saved(model, tmp_path / "before.xml")
    with pytest.raises(RuntimeError, match="the caller's own fault"):
        function(model, **options, on_report=fail)
    with pytest.raises(WcompressError, match="on_report must be a function"):
        function(model, **options, on_report="print")
    assert saved(model, tmp_path / "after.xml") == before
    seen = []
    function(model, **options, on_report=lambda report: seen.append(fingerprint(model)))
    assert seen == [fingerprint(model)] != [fingerprint(stack())]


@pytest.mark.parametrize(("function", "options"), [(compress_weights, {}), (decompose, {"ranks": {"0.weight": 4}})])
def test_an_on_report_that_raises_leaves_a_module_as_it_was(function, options):
    model = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 8))
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    with pytest.raises(RuntimeError, match="the caller's own fault"):
        function(model, **options, on_report=fail)
    torch.testing.assert_close(dict(model.state_dict()), before)
    assert [type(layer) for layer in model] == [nn.Linear] * 2


@pytest.mark.parametrize(
    "name", ["awq", "scale_estimation", "gptq", "lora_correction", "all_layers", "keep_activations"]
)
@pytest.mark.parametrize("value", ["no", "", 2])
def test_a_switch_is_true_or_false(name, value):
    with pytest.raises(WcompressError, match=f"{name} must be True, False or None"):
        compress_weights(stack(), INT4_ASYM, **{name: value})


def only_a_head(path):
    ov.save_model(compress_weights(linear(gaussian(64, 128))), path)


def by_fake_quantize(path):
    x = y = parameter(4, 128)
    for index in range(3):
        ends = [np.float32(end) for end in (-4, 4, -4, 4)]
        y = op.matmul(y, op.fake_quantize(weight(gaussian(128, 128, seed=index), f"w{index}"), *ends, 255), False, True)
    ov.save_model(ov.Model([op.matmul(y, weight(gaussian(8, 128)), False, True)], [x]), path)


def by_onnx_runtime(path):
    """Integer products, as dynamic quantization writes them, and then a float head."""
    make, tensor = onnx.helper.make_node, onnx.numpy_helper.from_array
    nodes = [
        make("DynamicQuantizeLinear", ["x"], ["codes", "scale", "zero"]),
        make("MatMulInteger", ["codes", "w", "zero", "w_zero"], ["sums"]),
        make("Cast", ["sums"], ["hidden"], to=onnx.TensorProto.FLOAT),
        make("MatMul", ["hidden", "head"], ["y"]),
    ]
    weights = [(np.int8(gaussian(128, 128) * 20), "w"), (np.int8(0), "w_zero"), (gaussian(128, 8), "head")]
    x, y = (onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [4, s]) for n, s in (("x", 128), ("y", 8)))
    graph = onnx.helper.make_graph(nodes, "model", [x], [y], [tensor(np.asarray(v), name) for v, name in weights])
    onnx.save(
        onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 13)]), path.with_suffix(".onnx")
    )


@pytest.mark.parametrize("write", [only_a_head, by_fake_quantize, by_onnx_runtime])
def test_the_command_refuses_4_bits_of_an_8_bit_model_that_cannot_get_them(cli, tmp_path, write):
    (tmp_path / "in").mkdir()
    write(tmp_path / "in" / "model.xml")
    status, _, err = cli("compress", tmp_path / "in", "-o", tmp_path / "out", "--weight-format", "int4")
    assert (status, (tmp_path / "out").exists()) == (1, False)
    assert "become int4_asym" in err[-1]
    assert ("--all-layers" if write is only_a_head else "the float model") in err[-1]


def test_a_rule_for_fewer_bits_is_refused_too_and_the_function_warns(cli, tmp_path):
    by_onnx_runtime(tmp_path / "model.xml")
    assert cli("compress", tmp_path / "model.onnx", "-o", tmp_path / "out", "--rule", "^w$=nf4")[0] == 1
    with pytest.warns(WcompressWarning, match="w is int8_.* already, and cannot become int4_asym"):
        compress_weights(ov.Core().read_model(tmp_path / "model.onnx"), INT4_ASYM)


def test_a_model_that_is_as_narrow_as_asked_is_copied(cli, tmp_path):
    ov.save_model(compress_weights(stack(), INT4_ASYM), tmp_path / "model.xml")
    assert cli("compress", tmp_path / "model.xml", "-o", tmp_path / "out", "--weight-format", "int4")[0] == 0


def test_balancing_writes_no_constant_past_f16(monkeypatch):
    def model():
        x = parameter(16, 128)
        return ov.Model([op.matmul(op.multiply(x, gain), weight(gaussian(64, 128)), False, True)], [x])

    gain, factors = np.ones(128, np.float32), np.ones(128, np.float32)
    gain[:4], factors[:4] = 3000, 1 / 32
    monkeypatch.setattr(tasks.LayerSolver, "factors", lambda *_, **__: factors)
    monkeypatch.setattr(refine, "harm_done", lambda *_: None)
    x, result = gaussian(16, 128) / gain, compress_weights(model(), awq=True)
    assert max(np.abs(node.data).max() for node in constants(result).values()) == 3000
    assert relative_error(run(result, [x])[0], run(model(), [x])[0]) < 0.05
