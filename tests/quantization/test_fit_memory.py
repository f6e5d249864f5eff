"""`fit_memory`, beside the memory that OpenVINO GenAI really takes."""

import re
import subprocess
import sys

import pytest

from wcompress import WcompressError, compress_checkpoint, compress_weights, plan_compression

from ..cli.test_cli import fails
from ..graphs import stack
from ..sources.test_hugging_face import SMOL

FILLING_THE_CONTEXT = """
import sys; sys.modules["openvino_telemetry"] = None
import numpy, openvino, openvino_genai
prompt = openvino.Tensor(numpy.arange(100, 1116)[None])
openvino_genai.LLMPipeline(sys.argv[1], "CPU").generate(prompt, max_new_tokens=8, ignore_eos=True)
print(open("/proc/self/status").read())
"""


@pytest.mark.hub
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_genai_runs_the_result_in_that_memory_and_uses_most_of_it(exported, tmp_path):
    result = compress_checkpoint(exported(SMOL), tmp_path / "out", fit_memory="520MB", context=1024, effort="fast")
    assert re.search(r"GenAI needs up to 5[12]\d.* MB to run it on 1,024 tokens", result.report.notes[0])
    done = subprocess.run([sys.executable, "-c", FILLING_THE_CONTEXT, tmp_path / "out"], capture_output=True, text=True)
    assert 0.8 * 520e6 < 1024 * int(re.search(r"VmHWM:\s*(\d+)", done.stdout)[1]) <= 520e6


def test_a_longer_context_leaves_less_for_the_weights_and_plenty_gives_8_bits(exported):
    def plan(memory, context):
        return plan_compression(exported("qwen3"), fit_memory=memory, context=context, effort="fast")

    with pytest.raises(WcompressError, match=r"the smallest model needs 16\d.* MB for 256 tokens") as refusal:
        plan("100MB", 256)
    least = 1e6 * float(re.search(r"needs ([\d.]+)", str(refusal.value))[1])
    assert plan(least + 3e5, 256).bytes_after < plan(least + 3e5, 16).bytes_after == plan("8GB", 256).bytes_after
    assert {w.mode for w in plan("8GB", 256).weights if w.count > 100} == {"int8_asym"}


def test_what_cannot_be_fitted_is_named(cli, exported, tmp_path):
    start = "compress", exported("qwen3"), "-o", tmp_path / "out"
    fails(cli(*start, "--context", 64), "--context is for --fit-memory")
    fails(cli(*start, "--fit-memory", "1GB", "--context", 512), "at most 256 tokens")
    fails(cli(*start, "--fit-memory", "1GB", "--context", 0), "--context must be a whole number")
    fails(cli(*start, "--fit-memory", "1,5GB"), "Write decimals with a point")
    fails(cli(*start, "--fit-memory", "1GB", "--bits", 4), "cannot go together")
    fails(cli(*start, "--fit-memory", "1GB", "--sweep"), "--fit-memory cannot go with it")
    with pytest.raises(WcompressError, match="language model that has one part and a KV cache"):
        compress_weights(stack(), fit_memory="1GB")
