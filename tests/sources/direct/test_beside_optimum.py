"""The devices' plugins match patterns and names in optimum's graph, so the direct one must be the same."""

import warnings
from collections import Counter

import numpy as np
import pytest
import transformers as hf

from wcompress import plan_compression
from wcompress.frameworks.openvino.discover import discover
from wcompress.ir.files import folder_files
from wcompress.ir.nodes import values_of
from wcompress.sources.export.process import model as export_with_optimum

from ...graphs import CORE, relative_error
from .decoders import EXACT, FAMILIES, built, logits_step_by_step

GEMMAS = ("gemma3",)
IS_VERSION_4 = hf.__version__.startswith("4.")
FUSED = ("RMS", "RoPE", "ScaledDotProductAttention", "FullyConnected", "GatherMatmul", "LLMMLP", "QKVProjection")


@pytest.fixture
def both(decoder, tmp_path, name):
    if name not in GEMMAS and IS_VERSION_4:
        pytest.skip("these graphs are those of transformers 5")
    with warnings.catch_warnings(action="ignore"):
        export_with_optimum(str(decoder(name)), str(tmp_path / "optimum"), "auto", trust_remote_code=False, links=True)
    return built(decoder(name), tmp_path / "direct"), folder_files(tmp_path / "optimum", linked=True).read()[""]


def interface(model):
    ports = [(port.any_name, port.element_type, port.partial_shape) for port in (*model.inputs, *model.outputs)]
    states = {(info.variable_id, str(info.data_shape)) for info in (each.info for each in model.get_variables())}
    versions = ("Runtime_version", "OpenVINO Runtime", "conversion_parameters", "optimum")
    notes = {key: model.get_rt_info(key).value for key in model.get_rt_info() if key not in versions}
    weights = [weight for weight, _ in discover(model) if "rotary" not in weight.name]  # that name varies by version
    return ports, states, notes, [(weight.name, weight.role, weight.operations) for weight in weights]


def fused_nodes(compiled):
    kinds = (node.get_rt_info()["layerType"].astype(str) for node in compiled.get_runtime_model().get_ordered_ops())
    return Counter(kind for kind in kinds if kind in FUSED)


def assert_same_nodes(ours, theirs):
    """Walks both graphs back from their outputs, side by side."""
    pending = list(zip([*ours.results, *ours.sinks], [*theirs.results, *theirs.sinks], strict=True))
    seen = set()
    while pending:
        one, other = pending.pop()
        if (pair := (one.get_instance_id(), other.get_instance_id())) in seen:
            continue
        seen.add(pair)
        assert str(one.type_info) == str(other.type_info), other
        if one.get_type_name() == "Constant":
            assert (one.get_element_type(), one.shape) == (other.get_element_type(), other.shape), other
            np.testing.assert_allclose(values_of(one).astype(float), values_of(other).astype(float), rtol=1e-6)
            continue
        assert one.get_attributes() == other.get_attributes(), other
        assert ("decompression_0" in one.get_rt_info()) == ("decompression_0" in other.get_rt_info()), other
        for mine, wanted in zip(one.input_values(), other.input_values(), strict=True):
            assert mine.get_index() == wanted.get_index(), other
            pending.append((mine.get_node(), wanted.get_node()))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.export] * (name in GEMMAS))
        for name in (*FAMILIES, "biases", "dense layer")
        if name not in ("gemma2", "ministral")  # optimum drops the one's cap, and knows the other only as Mistral
    ],
)
@pytest.mark.first_case
def test_the_graph_is_optimums(both, name):
    ours, theirs = both
    assert interface(ours) == interface(theirs)
    plan = plan_compression(theirs, "int4_asym")
    assert [w.mode for w in plan_compression(ours, plan=plan).weights] == [w.mode for w in plan.weights]
    if name not in GEMMAS:  # transformers 4 builds its masks with a few other nodes
        assert_same_nodes(ours, theirs)
    ours, theirs = (CORE.compile_model(model, "CPU", EXACT) for model in both)
    assert fused_nodes(ours) == fused_nodes(theirs)
    assert fused_nodes(ours)["ScaledDotProductAttention"] == 2
    assert relative_error(logits_step_by_step(ours), logits_step_by_step(theirs)) < 1e-5
