"""The real NPU compiler, which OpenVINO brings on Windows. It needs no NPU."""

import openvino as ov
import pytest

from wcompress import compress_checkpoint, compress_weights, quantize
from wcompress.runtime import npu

from ..graphs import CORE, stack
from ..sources.direct.configs import FAMILIES
from ..static_graphs import feed_forward, pictures, residual_network, tokens
from .deep import write_deep

pytestmark = [
    pytest.mark.windows,
    pytest.mark.skipif(not npu.has_compiler(), reason="needs the NPU compiler, as under .ci/windows"),
    pytest.mark.filterwarnings("ignore::wcompress.WcompressWarning"),
]
slow = pytest.mark.slow
BEST = {"effort": "best", "subset_size": 4, "tokens": 64}
AS_GENAI_DOES = {
    "NPU_USE_NPUW": "YES",
    "NPUW_LLM": "YES",
    "NPUW_DEVICES": "NPU",
    "NPUW_LLM_MAX_PROMPT_LEN": 64,
    "NPUW_LLM_MIN_RESPONSE_LEN": 64,
}
CASES = [
    pytest.param("llama", BEST | {"group_size": -1}, id="best per channel"),
    pytest.param("mixtral", {"effort": "fast"}, id="fast with experts"),
    pytest.param("llama", {"effort": "fast"}, id="fast", marks=slow),
    pytest.param("llama", {}, id="default", marks=slow),
    pytest.param("phi4", {"effort": "fast", "for_device": "cpu,npu"}, id="LongRoPE as a CPU gets it", marks=slow),
    pytest.param("llama", {"lora_correction": True}, id="adapters", marks=slow),
    *(pytest.param(family, BEST, id=family, marks=slow) for family in FAMILIES),
]


@pytest.mark.parametrize(("family", "options"), CASES)
def test_a_result_passes_its_own_check_and_compiles_whole(tmp_path, monkeypatch, every_step_is_kept, family, options):
    blocks, check = [], npu.compiler_failure
    monkeypatch.setenv("WCOMPRESS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(npu, "compiler_failure", lambda block: blocks.append(1) or check(block))
    source = write_deep(family, tmp_path / "checkpoint")
    compress_checkpoint(source, tmp_path / "out", disable_convert_tokenizer=True, **{"for_device": "npu", **options})
    assert blocks == [1]
    model = CORE.read_model(tmp_path / "out/openvino_model.xml")
    assert CORE.compile_model(model, "NPU", npu.WITHOUT_AN_NPU | AS_GENAI_DOES).outputs


@slow
def test_a_head_of_few_classes_compiles():
    model = compress_weights(stack(vocabulary=3), for_device="npu", effort="fast")
    assert npu.compiler_failure(model) is None


@pytest.mark.parametrize(("build", "data"), [(residual_network, pictures), (feed_forward, tokens)])
def test_static_int8_compiles(build, data):
    assert npu.compiler_failure(quantize(build(), data(8))) is None


def test_what_the_compiler_refuses_is_named():
    x = ov.opset13.parameter([4, 4], ov.Type.f32)
    assert "failed" in npu.compiler_failure(ov.Model([ov.opset13.unique(x).output(0)], [x])).lower()
