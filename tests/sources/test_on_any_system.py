"""The way from a checkpoint, with its child process and its mapped files, under Windows's rules. It needs no extra."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from safetensors.numpy import save_file

import wcompress
from wcompress.data.tokens import builtin_passages

from ..cli.test_cli import fails
from ..graphs import CORE
from ..resources.folders import model_files
from ..systems import pin_files
from .mock_hub import files_in

pytestmark = pytest.mark.windows

GOLDEN = Path(__file__).parents[1] / "golden" / "checkpoints"
WIDTH, WORDS, LAYERS = 128, 320, 2
INT4 = ("--mode", "int4_asym", "--samples", "2", "--tokens", "32")

STOPS_AT_THE_THIRD_ENTRY = """
import sys, time
from wcompress.cli.main import main

entries = []

def stop(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith(".entry"):
        entries.append(arguments[1])
        if len(entries) == 3:
            print("stopped", flush=True)
            time.sleep(600)

sys.addaudithook(stop)
main(sys.argv[1:])
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """In a folder whose name no code page can spell."""
    (tmp_path / "größe 模型" / "tmp").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "größe 模型")
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("tmp"))
    if sys.platform == "linux":
        pin_files(monkeypatch)


def write_llama(folder):
    """Its weights come from a hash, and so are the same with every NumPy."""

    def weight(name, *shape):
        return np.frombuffer(hashlib.shake_128(name.encode()).digest(np.prod(shape)), np.int8).reshape(shape) / 1000

    matrices = [
        *(f"self_attn.{kind}_proj" for kind in "qkvo"),
        *(f"mlp.{kind}_proj" for kind in ("gate", "up", "down")),
    ]
    tensors = {"embed_tokens": weight("embedding", WORDS, WIDTH), "norm": np.ones(WIDTH)}
    for layer in (f"layers.{index}." for index in range(LAYERS)):
        tensors |= {layer + name: weight(layer + name, WIDTH, WIDTH) for name in matrices}
        tensors |= {f"{layer}{name}_layernorm": np.ones(WIDTH) for name in ("input", "post_attention")}
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "tie_word_embeddings": True}
    config |= {"hidden_size": WIDTH, "intermediate_size": WIDTH, "vocab_size": WORDS, "dtype": "float16"}
    config |= {"num_hidden_layers": LAYERS, "num_attention_heads": 4}
    folder.mkdir()
    save_file(
        {f"model.{name}.weight": np.float16(each) for name, each in tensors.items()}, folder / "model.safetensors"
    )
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def add_tokenizer(folder):
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(builtin_passages("evaluation"), WORDS, show_progress=False, special_tokens=["</s>"])
    (folder / "tokenizer.json").write_text(tokenizer.to_str(), encoding="utf-8")
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def made():
    return sorted({*os.listdir(), *os.listdir("tmp")} - {"in", "tmp"})


def test_a_model_from_the_hub_becomes_int4_and_every_file_is_free_afterwards(hub, tmp_path):
    hub.add("someone/model", files_in(add_tokenizer(write_llama(Path("in")))))
    result = wcompress.compress_checkpoint("someone/model", "out", "int4_asym")
    assert (result.report.backend, result.report.calibration is not None, made()) == ("native", True, ["out"])
    assert {"openvino_tokenizer.bin", "openvino_detokenizer.xml", "tokenizer.json"} <= set(os.listdir("out"))
    for folder in (tmp_path / "cache", "out"):
        shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("gguf/llama.gguf", {"output": "out"}),
        ("adapters/base", {"output": "out.wcz", "adapter": "in/adapters/plain", "mode": "int8_sym"}),
        ("adapters/base", {"output": "out", "weight_format": "fp16"}),
    ],
)
@pytest.mark.first_case
def test_computed_weights_leave_nothing_either(source, options):
    for name in ("gguf", "adapters"):
        shutil.copytree(GOLDEN / name, Path("in", name))
    wcompress.compress_checkpoint(f"in/{source}", **options)
    assert made() == [options["output"]]
    shutil.rmtree("in")


def test_fast_gives_the_same_codes_on_every_system():
    wcompress.compress_checkpoint(write_llama(Path("in")), "out", "int4_asym", effort="fast")
    nodes = CORE.read_model("out/openvino_model.xml").get_ordered_ops()
    constants = (node for node in nodes if node.get_type_name() == "Constant")
    codes = sorted(node.data.tobytes() for node in constants if node.get_element_type().to_string() in ("u4", "u8"))
    assert len(codes) == 2 * (7 * LAYERS + 1)
    assert hashlib.sha256(b"".join(codes)).hexdigest()[:16] == "5ae3663e17c839ac"


def test_a_second_run_is_refused_and_a_killed_one_goes_on(cli):
    command = "compress", str(add_tokenizer(write_llama(Path("in")))), *INT4, "-o"
    with subprocess.Popen(
        [sys.executable, "-c", STOPS_AT_THE_THIRD_ENTRY, *command, "out"], stdout=subprocess.PIPE, text=True
    ) as first:
        try:
            assert first.stdout.readline() == "stopped\n"
            fails(cli(*command, "out"), "Another run is writing")
        finally:
            first.kill()
    solved = {file.name for file in Path(".out.wcompress").glob("*/*.entry")}
    written = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "replace", lambda old, new, move=Path.replace: written.append(new.name) or move(old, new))
        assert cli(*command, "out")[::2] == (0, [])
    entries = {name for name in written if name.endswith(".entry")}
    assert (len(solved), len(entries) > 0, entries & solved) == (2, True, set())
    assert cli(*command, "unbroken")[0] == 0
    assert (made(), model_files(Path("out"))) == (["out", "unbroken"], model_files(Path("unbroken")))
