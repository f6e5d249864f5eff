"""Which way a checkpoint takes, what is said of that, and what every command makes of adapters and float formats."""

import json

import pytest
import torch

from wcompress import WcompressError, compress_checkpoint, evaluate, plan_compression
from wcompress.ir.files import read_model
from wcompress.output.record import read_record

from ..cli.test_cli import contents, fails
from ..graphs import constants
from ..ir.test_companions import write
from .models import error_of, llama, lora


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return llama(tmp_path / "base")


def add_to_config(folder, **fields):
    write(folder, ["config.json"], json.loads((folder / "config.json").read_text()) | fields)


def test_the_summary_the_json_and_the_record_say_which_way_was_taken(model, exports_here, tmp_path):
    result = compress_checkpoint("base", "direct")
    assert ("Built directly from the checkpoint." in str(result).splitlines(), exports_here) == (True, [])
    add_to_config(tmp_path / "base", a_field_of_its_own=3)
    result = compress_checkpoint("base", "optimum")
    export = result.to_dict()["export"]
    assert (export["exporter"], "a_field_of_its_own" in export["reason"]) == ("optimum", True)
    assert f"Exported by optimum, since {export['reason']}." in " ".join(str(result).split())
    assert read_record(tmp_path / "optimum").export == result.record.export
    assert max(error_of(tmp_path / way, model) for way in ("direct", "optimum")) < 0.02
    assert contents(tmp_path / "direct").keys() == contents(tmp_path / "optimum").keys()


@pytest.mark.parametrize(
    ("files", "flags", "reason"),
    [
        (["model_index.json"], "", "it is a diffusion pipeline"),
        ([], "--task token-classification", "the task is token-classification"),
        ([], "--trust-remote-code", "it has code of its own"),
    ],
)
def test_what_needs_optimum_says_why(model, cli, tmp_path, monkeypatch, files, flags, reason):
    add_to_config(tmp_path / "base", auto_map={"AutoModelForCausalLM": "own.Model"})
    write(tmp_path / "base", files, {})
    monkeypatch.setattr("wcompress.sources.open.has_optimum", lambda: False)
    fails(cli("compress", "base", "-o", "out", *flags.split()), f"base cannot be built directly, since {reason}")


def test_a_checkpoints_settings_reach_the_output_and_its_weights_and_logs_do_not(model, cli, tmp_path):
    wanted = write(tmp_path / "base", ["LICENSE", "processor_config.json", "additional_chat_templates/tools.jinja"])
    write(tmp_path / "base", ["README.md", "trainer_state.json", "optimizer.pt", "tokenizer_config.json"])
    status, _, (warning,) = cli("compress", "base", "-o", "out")
    made = {"config.json", "generation_config.json", "openvino_config.json", "wcompress.json", "README.md"}
    assert contents(tmp_path / "out").keys() == wanted | made | {"openvino_model.xml", "openvino_model.bin"}
    assert (status, "no vocabulary" in warning) == (0, True)


@pytest.mark.slow
def test_every_command_takes_an_adapter_in_both_spellings(model, cli, cli_json, tmp_path):
    lora(tmp_path / "tuned", tmp_path / "base", model)
    notes = cli_json("compress", "tuned", "-o", "a")["notes"]
    reports = []
    compress_checkpoint("base", "b", adapter=tmp_path / "tuned", on_report=reports.append)
    assert contents(tmp_path / "a")["openvino_model.bin"] == contents(tmp_path / "b")["openvino_model.bin"]
    assert (error_of(tmp_path / "a", model) < 0.02, list(reports[0].notes)) == (True, notes)
    assert not [name for name in contents(tmp_path / "a") if "adapter" in name]
    plain, merged = (evaluate("base", "a", samples=2, tokens=16, adapter=each) for each in (None, "tuned"))
    assert merged.predictions.kl < plain.predictions.kl / 100
    assert len(cli_json("inspect", "tuned")["weights"]) == len(plan_compression("base", adapter="tuned").weights)
    assert cli("decompose", "base", "--adapter", "tuned", "--max-error", "0.5", "--dry-run")[0] == 0


def test_an_adapter_is_never_ignored(model, cli, tmp_path):
    tuned = lora(tmp_path / "tuned", tmp_path / "base", model)
    cli("compress", "base", "-o", "int8")
    for arguments, message in (
        ("int8 --adapter tuned", "exported already, so an adapter cannot be merged"),
        ("base --adapter tuned --exporter optimum", "optimum does not merge tuned"),
        ("tuned --task token-classification", "the task is token-classification, and optimum does not merge tuned"),
        ("tuned --adapter tuned", "is an adapter itself"),
        ("base --adapter int8", "it has no adapter_config.json"),
        ("base --adapter ./none", "There is no file or folder ./none"),
    ):
        fails(cli("compress", *arguments.split(), "-o", "out"), message)
    fails(cli("inspect", "base/model.safetensors", "--adapter", "tuned"), "an adapter cannot be merged")
    with pytest.raises(WcompressError, match="`adapter` is for a model that is named"):
        evaluate(read_model(tmp_path / "int8/openvino_model.xml"), "int8", adapter="tuned")
    (tmp_path / "base").rename(tmp_path / "moved")
    fails(cli("compress", "tuned", "-o", "out"), "There is no file or folder")
    write(tmp_path / "moved", ["adapter_config.json"], (tuned / "adapter_config.json").read_bytes())
    assert "the adapter beside it is not merged" in cli("compress", "moved", "-o", "out")[2][0]


def test_force_replaces_neither_an_adapter_nor_its_base(model, cli, tmp_path):
    lora(tmp_path / "tuned", tmp_path / "base", model)
    before = contents(tmp_path)
    for arguments in ("tuned -o base", "base --adapter tuned -o tuned"):
        fails(cli("compress", *arguments.split(), "--force"), "would replace the input")
    assert contents(tmp_path) == before
    for _ in range(2):
        assert cli("compress", "base", "--adapter", "tuned", "-o", "tuned/int8", "--force")[0] == 0


@pytest.mark.parametrize(
    ("dtype", "weight_format", "exporter"),
    [
        (torch.bfloat16, "fp16", "direct"),
        (torch.float32, "fp16", "direct"),
        (torch.bfloat16, "fp32", "direct"),
        (torch.bfloat16, "fp16", "optimum"),
    ],
)
def test_a_float_export(exports_here, cli, tmp_path, dtype, weight_format, exporter):
    model, out = llama(tmp_path / "base", dtype=dtype), tmp_path / "out"
    result = compress_checkpoint(tmp_path / "base", out, weight_format=weight_format, exporter=exporter)
    large = [node for node in constants(read_model(out / "openvino_model.xml")).values() if node.get_byte_size() > 9999]
    assert {node.get_element_type().get_type_name() for node in large} == {weight_format.replace("p", "")}
    assert result.report.bytes_after == pytest.approx(sum(node.get_byte_size() for node in large), abs=64)
    assert error_of(out, model) < 2e-3
    assert cli("compress", out, "-o", tmp_path / "int8")[::2] == (0, [])
    fails(cli("compress", tmp_path / "int8", "-o", out, "--force", "--weight-format", "fp16"), "is compressed already")


def test_the_function_takes_optimums_other_formats_too(model):
    result = compress_checkpoint("base", "out", weight_format="INT4", effort="fast", for_device="npu")
    assert {weight.mode for weight in result.report.weights if "_proj" in weight.name} == {"int4_sym"}
    with pytest.raises(WcompressError, match="one or the other"):
        compress_checkpoint("base", "other", "int8_sym", weight_format="fp16")
