"""Fetching from Hugging Face: what is asked for, and what is said when it cannot be had."""

import json
import re

import pytest
from huggingface_hub import constants

from wcompress.sources.hub import Repository
from wcompress.sources.place import locate

from ..cli.test_cli import contents, fails
from .mock_hub import files_in
from .models import error_of, llama, lora

UNNEEDED = ("README.md", "pytorch_model.bin", "consolidated.safetensors", "onnx/model.onnx", "onnx/config.json")
OF_OTHERS = ("onnx/tokenizer.json", "original/tokenizer.model", "runs/events", "modeling_llama.py", "model-q4.gguf")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A model, and its files."""
    return llama(folder := tmp_path_factory.mktemp("llama"), max_shard_size=400_000), files_in(folder)


@pytest.fixture
def compress(cli, tmp_path):
    return lambda source, *flags: cli("compress", source, "-o", tmp_path / "out", "--force", *flags)


def test_only_needed_files_are_fetched_and_only_once(hub, small, cli_json, tmp_path):
    model, files = small
    wanted = files | {"LICENSE": b"Free", "additional_chat_templates/tools.jinja": b"{{ tools }}"}
    commit = hub.add("owner/small", wanted | dict.fromkeys((*UNNEEDED, *OF_OTHERS), b"{}"))
    result = cli_json("compress", "owner/small", "-o", tmp_path / "out")
    assert (hub.downloads[0], sorted(hub.downloads)) == ("config.json", sorted([*wanted, "README.md"]))
    assert result["export"] == {"exporter": "direct", "reason": None, "commit": commit}
    assert error_of(tmp_path / "out", model) < 0.02
    assert contents(tmp_path / "out").keys() & wanted.keys() == {name for name in wanted if "safetensors" not in name}
    hub.requests.clear()
    cli_json("compress", "owner/small", "-o", tmp_path / "again")
    assert hub.requests == ["/api/models/owner/small", "/owner/small/resolve/main/config.json"]


def test_a_mirror_whose_index_names_another_commit_than_its_files(hub, small, cli_json, tmp_path):
    commit, hub.indexed_commit = hub.add("owner/small", small[1]), "a" * 40
    assert cli_json("compress", "owner/small", "-o", tmp_path / "out")["export"]["commit"] == commit
    assert error_of(tmp_path / "out", small[0]) < 0.02


def test_a_branch_that_moves_during_a_download_does_not_mix_two_commits(hub, small, tmp_path):
    llama(tmp_path / "other", seed=1, max_shard_size=400_000)
    hub.add("owner/small", small[1])
    place = locate("owner/small")
    hub.add("owner/small", small[1], "old")
    hub.add("owner/small", files_in(tmp_path / "other"))
    assert {name: file.read_bytes() for name, file in place.fetch_all().items()} == small[1]


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(
    "asked", [("GET", "owner/small"), ("HEAD", "config.json"), ("HEAD", ".safetensors"), ("GET", ".safetensors")]
)
def test_one_busy_answer_does_not_end_a_download(hub, small, monkeypatch, status, asked):
    monkeypatch.setattr("wcompress.sources.hub._PAUSES", (0, 0))
    hub.add("owner/small", small[1])
    hub.busy[asked] = [status]
    assert {name: file.read_bytes() for name, file in locate("owner/small").fetch_all().items()} == small[1]
    assert hub.busy[asked] == []


def test_early_gptq_repositories_name_their_files_otherwise(hub, small):
    needed = {
        "config.json": small[1]["config.json"],
        "quantize_config.json": b"{}",
        "gptq_model-4b.safetensors": b"0",
    }
    hub.add("owner/early", needed | {"runs/events": b"{}"})
    assert sorted(locate("owner/early").fetch_all()) == sorted(hub.downloads) == sorted(needed)


def test_a_revision_and_a_subfolder(hub, small, compress, cli, tmp_path):
    other = llama(tmp_path / "other", seed=1)
    hub.add("owner/small", small[1])
    commit = hub.add("owner/small", files_in(tmp_path / "other", "tuned/last/"), "v2")
    for revision in ("v2", commit):
        assert compress("owner/small", "--revision", revision, "--subfolder", "tuned/last/")[0] == 0
        assert error_of(tmp_path / "out", other) < 0.02
    assert json.loads((tmp_path / "out/wcompress.json").read_text())["model"] == "owner/small/tuned/last"
    fails(compress("owner/small", "--revision", "v2"), "only in its folders (tuned/last). Name one as --subfolder")
    fails(compress("owner/small", "--revision", "v3"), "no branch, tag or commit v3. Check --revision")
    fails(compress("owner/small", "--subfolder", "tuned"), "owner/small lacks the folder tuned")
    fails(compress(tmp_path / "other", "--revision", "v2"), "--revision is for a model on Hugging Face")
    fails(compress(tmp_path, "--subfolder", "none"), "There is no folder")
    assert cli("inspect", tmp_path, "--subfolder", "other", "--no-entropy")[0] == 0


def test_optimum_gets_the_revisions_own_files(hub, small, compress, exports_here, tmp_path):
    other = llama(tmp_path / "other", seed=1)
    hub.add("owner/small", small[1] | {"LICENSE": b"Old"})
    hub.add("owner/small", files_in(tmp_path / "other", "b/") | {"b/LICENSE": b"New"}, "v2")
    status, out, _ = compress("owner/small", "--revision", "v2", "--subfolder", "b", "--exporter", "optimum")
    assert (status, "Exported by optimum, since it was asked for." in out) == (0, True)
    assert (error_of(tmp_path / "out", other) < 0.02, contents(tmp_path / "out")["LICENSE"]) == (True, b"New")


def test_no_weights_are_fetched_for_a_model_that_cannot_be_exported(hub, small, compress, monkeypatch):
    hub.add("owner/t5", small[1] | {"config.json": b'{"model_type": "t5"}'})
    fails(compress("owner/t5", "--exporter", "direct"), "cannot be built directly, since")
    monkeypatch.setattr("wcompress.sources.open.has_optimum", lambda: False)
    fails(compress("owner/t5"), 'so it needs optimum, which is not installed. Run: pip install "wcompress[hf]"')
    assert hub.downloads == ["config.json"]


def test_gated_missing_and_incomplete_models(hub, small, compress, tmp_path):
    hub.add("owner/gated", small[1])
    hub.gated.add("owner/gated")
    fails(
        compress("owner/gated"), f"is gated. Ask for access at {hub.url}/owner/gated, and log in with 'hf auth login'"
    )
    fails(compress("owner/none"), "There is no file or folder owner/none, and Hugging Face has no such model")
    hub.add("owner/card", {"README.md": b"Soon"})
    fails(compress("owner/card"), "owner/card lacks a config.json")
    hub.add("owner/config", {"config.json": small[1]["config.json"]})
    fails(compress("owner/config"), "owner/config lacks the weights")
    hub.add("owner/short", {name: data for name, data in small[1].items() if "00002-of" not in name})
    fails(compress("owner/short"), "owner/short lacks model-00002-of")
    assert not (tmp_path / "out").exists()


def test_without_a_connection_the_cache_serves_or_says_what_it_lacks(hub, small, compress, tmp_path, monkeypatch):
    for name in ("whole", "begun", "unseen"):
        hub.add(f"owner/{name}", small[1])
    compress("owner/whole")
    locate("owner/begun")
    expected = contents(tmp_path / "out")["openvino_model.bin"]
    hub.shutdown()
    hub.server_close()
    status, _, err = compress("owner/whole")
    assert (status, "cache is used, since" in err[0], "has no tokenizer" in err[1]) == (0, True, True)
    assert contents(tmp_path / "out")["openvino_model.bin"] == expected
    fails(compress("owner/unseen"), "). Check the connection, or give a folder")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert compress("owner/whole")[0] == 0
    fails(compress("owner/unseen"), "nor in the cache, and HF_HUB_OFFLINE is set. Unset that")
    assert "copy of owner/begun lacks the weights, and HF_HUB_OFFLINE is set" in compress("owner/begun")[2][-1]


def test_a_long_download_says_how_far_it_is(hub, monkeypatch, capsys):
    monkeypatch.setattr("wcompress.system.terminal._QUIET_SECONDS", 0)
    monkeypatch.setattr("wcompress.system.terminal._SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr("wcompress.system.terminal._LOOKS_EVERY_SECONDS", 0.02)
    shards = {f"model-{number}.safetensors": bytes([number]) * 200_000 for number in range(2)}
    hub.add("owner/large", shards)
    hub.pause = 0.5
    Repository.open("owner/large", None).fetch_weights(shards)
    assert re.search(r"wcompress: Downloading owner/large: 50%, about \d+ s left", capsys.readouterr().err)


def test_a_gguf_file_is_named_after_its_repository(hub, compress):
    pieces = ["big/m-Q8-00001-of-00002.gguf", "big/m-Q8-00002-of-00002.gguf"]
    hub.add("owner/many", {name: name.encode() for name in ("m-Q4.GGUF", "mmproj.gguf", "config.json", *pieces)})
    hub.add("owner/one", {"m.gguf": b"m", "README.md": b"One"})
    fails(compress("owner/many"), f"({pieces[0]}, m-Q4.GGUF). Name one of them, as in owner/many/{pieces[0]}")
    fails(compress("owner/many/m-Q5.gguf"), f"has no file m-Q5.gguf. Its GGUF files: {pieces[0]}, m-Q4.GGUF")
    for source, fetched in (("one", ["m.gguf"]), ("many/m-Q4.GGUF", ["m-Q4.GGUF"]), (f"many/{pieces[0]}", pieces)):
        hub.downloads.clear()
        (place := locate(f"owner/{source}")).fetch_weights()
        assert (hub.downloads, place.path.is_file(), place.path.as_posix().endswith(fetched[0])) == (fetched, 1, 1)


def test_an_adapter_and_its_base_on_the_hub(hub, compress, tmp_path):
    model = llama(tmp_path / "base")
    hub.add("owner/base", files_in(tmp_path / "base"))
    hub.add("owner/tuned", files_in(lora(tmp_path / "tuned", "owner/base", model)) | {"optimizer.pt": b"0"})
    for arguments in (["owner/tuned"], [tmp_path / "base", "--adapter", "owner/tuned"], [tmp_path / "tuned"]):
        assert compress(*arguments)[0] == 0
        assert error_of(tmp_path / "out", model) < 0.02
    assert "optimizer.pt" not in hub.downloads
    hub.add("owner/private", files_in(lora(tmp_path / "private", tmp_path / "base", model)))
    fails(compress("owner/private"), "name it as the source, and the adapter as --adapter")


def test_an_exported_model_on_the_hub_is_read_as_it_is(hub, small, compress, cli_json, tmp_path):
    hub.add("owner/small", small[1])
    compress("owner/small", "--weight-format", "fp16")
    hub.add("owner/small-ov", files_in(tmp_path / "out"))
    assert "export" not in cli_json("compress", "owner/small-ov", "-o", tmp_path / "int8")
    assert error_of(tmp_path / "int8", small[0]) < 0.02


def test_a_pipeline_gets_each_parts_weights_and_a_sentence_model_its_pooling(hub):
    index = {"_class_name": "Pipeline", "unet": ["diffusers", "UNet"], "tokenizer": ["transformers", "Tokenizer"]}
    pipeline = {
        "model_index.json": json.dumps(index).encode(),
        "tokenizer/vocab.json": b"[]",
        "unet/config.json": b"{}",
    }
    pipeline |= {"unet/diffusion_pytorch_model.safetensors": b"1"}
    others = ("unet/diffusion_pytorch_model.bin", "unet/diffusion_pytorch_model.fp16.safetensors", "v1.safetensors")
    modules = json.dumps([{"path": "1_Pooling", "type": "Pooling"}]).encode()
    sentences = {
        "modules.json": modules,
        "1_Pooling/config.json": b"{ }",
        "config.json": b"{}",
        "pytorch_model.bin": b"2",
    }
    for name, wanted in (("owner/pipeline", pipeline), ("owner/sentences", sentences)):
        hub.add(name, wanted | dict.fromkeys(others, b"0"))
        hub.downloads.clear()
        (place := locate(name)).fetch_settings()
        place.fetch_weights()
        assert sorted(hub.downloads) == sorted(wanted)
