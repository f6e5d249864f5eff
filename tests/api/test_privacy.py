"""The output folder may be published, so it holds none of its maker's files, paths or data."""

import json

import numpy as np
import openvino as ov
import pytest
import yaml

from wcompress import WcompressError, compress_checkpoint

from ..graphs import gaussian, linear, stack
from ..sources.models import llama, lora

SECRET = "private-4711"


def holders(folder, text=SECRET):
    return sorted(file.name for file in folder.rglob("*") if file.is_file() and text.encode() in file.read_bytes())


def write(folder, names, text=SECRET):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def source(tmp_path):
    """A checkpoint among the files of its training, in a folder whose path is private too."""
    folder = tmp_path / SECRET / "tuned"
    llama(folder)
    write(folder, ["hf_token.txt", "wandb_config.json", "id_rsa", ".env", "logs/run.txt", "docs/usage.md"])
    return folder


@pytest.mark.parametrize("flags", ["", "--weight-format fp16", "--exporter optimum --mode int8_sym"])
def test_the_summary_names_what_stays_behind(cli, source, tmp_path, flags):
    status, out, _ = cli("compress", source, "-o", tmp_path / "out", *flags.split())
    assert (status, holders(tmp_path / "out")) == (0, [])
    assert "no loader reads them: docs/, hf_token.txt, id_rsa, logs/, wandb_config.json." in " ".join(out.split())


def test_an_adapters_files_stay_behind_too(source, tmp_path):
    adapter = lora(source.with_name("lora"), source, llama(tmp_path / "same"))
    write(adapter, ["label_vocab.json", "token.txt"])
    result = compress_checkpoint(adapter, tmp_path / "out")
    assert holders(tmp_path / "out") == []
    assert {"label_vocab.json", "token.txt", "id_rsa"} <= set(result.left_behind)


@pytest.mark.parametrize(
    ("patterns", "taken"),
    [
        ("*.txt", ["hf_token.txt"]),
        (["docs", "id_*"], ["id_rsa", "usage.md"]),
        ("**\\*.txt", ["hf_token.txt", "run.txt"]),
    ],
)
def test_copy_takes_what_it_names_and_no_more(source, tmp_path, patterns, taken):
    compress_checkpoint(source, tmp_path / "out", copy=patterns)
    assert holders(tmp_path / "out") == taken


@pytest.mark.parametrize(
    ("pattern", "cause"), [("*.png", "matches no file"), ("../*", "within the model's"), ("/etc/*", "within the")]
)
def test_a_pattern_that_is_of_no_use_is_refused(source, tmp_path, pattern, cause):
    with pytest.raises(WcompressError, match=cause):
        compress_checkpoint(source, tmp_path / "out", copy=pattern)
    assert not (tmp_path / "out").exists()


def test_the_dataset_stays_behind_though_copy_matches_it(exported, tmp_path):
    source = compress_checkpoint(exported("qwen3"), tmp_path / "float", weight_format="fp16").output
    rows = (json.dumps({"text": f"Patient {n} is {SECRET}, and came on day {n * n}."}) for n in range(64))
    write(source, ["data.jsonl"], "\n".join(rows))
    write(source, ["public.jsonl"], "{}")
    options = {"dataset": source / "data.jsonl", "subset_size": 2, "evaluate": True, "copy": "*.jsonl"}
    compress_checkpoint(source, tmp_path / "out", "int4_asym", report=tmp_path / "out/report.html", **options)
    assert (tmp_path / "out/public.jsonl").exists()
    assert holders(tmp_path / "out") == holders(tmp_path / "out", str(tmp_path)) == []


@pytest.mark.parametrize("path", [f"/home/{SECRET}/7", f"C:\\Users\\{SECRET}", f"~/{SECRET}", f"runs/{SECRET}/7"])
def test_a_path_is_taken_out_of_a_config(source, tmp_path, path):
    config = json.loads((source / "config.json").read_text())
    labels = {"id2label": {"0": "/m/09x0r"}}
    (source / "config.json").write_text(json.dumps(config | labels | {"_name_or_path": path}))
    compress_checkpoint(source, tmp_path / "out")
    assert holders(tmp_path / "out") == []
    assert json.loads((tmp_path / "out/config.json").read_text()).items() >= labels.items()


def test_a_detector_keeps_its_classes_and_loses_its_paths(tmp_path):
    model, names = linear(gaussian(64, 64)), {0: "heron", 1: "gull"}
    model.set_rt_info(f"/home/{SECRET}/birds.pt", ["conversion_parameters", "input_model"])
    ov.save_model(model, tmp_path / "in/birds.xml")
    described = {"description": f"A model trained on /home/{SECRET}/birds.yaml", "names": names}
    write(tmp_path / "in", ["metadata.yaml"], yaml.safe_dump(described))
    compress_checkpoint(tmp_path / "in", tmp_path / "out")
    assert holders(tmp_path / "out") == []
    assert yaml.safe_load((tmp_path / "out/metadata.yaml").read_text())["names"] == names


def test_what_clips_say_and_are_called_is_shown_but_not_published(exported, tmp_path):
    import soundfile

    write(tmp_path / "clips", ["metadata.csv"], f"file_name,transcription\n{SECRET}.wav,It is {SECRET}\n")
    soundfile.write(tmp_path / f"clips/{SECRET}.wav", np.random.default_rng(0).uniform(-0.1, 0.1, 16000), 16000)
    options = {"evaluate": True, "eval_dataset": tmp_path / "clips", "report": tmp_path / "out/report.html"}
    result = compress_checkpoint(exported("wav2vec2"), tmp_path / "out", **options)
    assert SECRET in str(result)
    assert holders(tmp_path / "out") == []


def test_a_model_in_the_cache_is_named_by_its_id(tmp_path):
    llama(snapshot := tmp_path / "models--owner--small" / "snapshots" / ("a1" * 20))
    compress_checkpoint(snapshot, tmp_path / "out")
    assert holders(tmp_path / "out", "a1" * 20) == []
    assert "wcompress compress owner/small" in (tmp_path / "out/README.md").read_text()


def test_force_does_not_take_the_config_of_a_checkpoint_in_the_output(source, tmp_path):
    for folder in (source, tmp_path / "other"):
        ov.save_model(stack(), folder / "openvino_model.xml")
    before = {file: file.read_bytes() for file in source.rglob("*") if file.is_file()}
    with pytest.raises(WcompressError, match=r"holds model\.safetensors, which needs the config"):
        compress_checkpoint(tmp_path / "other", source, force=True)
    assert {file: file.read_bytes() for file in source.rglob("*") if file.is_file()} == before
