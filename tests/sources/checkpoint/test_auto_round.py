"""Whole checkpoints that auto-round saves, beside the weights that it has rounded."""

import json
import subprocess
import sys

import pytest
import transformers as hf

from wcompress import compress_checkpoint

from ...checkpoints import small_tokenizer
from ..models import error_of, llama

MIXED = {"model.layers.0.mlp.down_proj": {"bits": 8}, "model.layers.0.self_attn.o_proj": {"bits": 16}}
CASES = [
    ("auto_round", {}),
    ("auto_round", {"sym": False}),
    ("auto_round", {"layer_config": MIXED}),
    ("auto_round", {"bits": 2}),
    ("auto_round", {"bits": 3, "sym": False}),
    ("auto_gptq", {}),
    ("auto_awq", {"sym": False}),
]
# In a process of its own, since auto-round fails beside NNCF's logger.
SAVING = """
import json, sys, transformers as hf
from auto_round import AutoRound
for index, (form, settings) in enumerate(json.loads(sys.argv[1])):
    for each in (form, "fake"):
        loaded = hf.AutoModelForCausalLM.from_pretrained("float"), hf.AutoTokenizer.from_pretrained("float")
        rounding = AutoRound(*loaded, iters=0, group_size=32, disable_opt_rtn=True, **settings)
        rounding.quantize_and_save(f"{index}/{each}", format=each)
"""


@pytest.mark.slow
def test_the_logits_are_those_of_its_rounded_weights(tmp_path):
    original = llama(tmp_path / "float")
    small_tokenizer().save_pretrained(tmp_path / "float")
    done = subprocess.run([sys.executable, "-c", SAVING, json.dumps(CASES)], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-2000:]
    for index, (form, _) in enumerate(CASES):
        packed, rounded = (next(tmp_path.glob(f"{index}/{each}/**/config.json")).parent for each in (form, "fake"))
        output = compress_checkpoint(packed, tmp_path / f"out-{index}", weight_format="fp32", exporter="direct").output
        expected = hf.AutoModelForCausalLM.from_pretrained(rounded)
        assert error_of(output, expected) < 0.25 * error_of(output, original), CASES[index]
