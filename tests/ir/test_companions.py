"""Which files beside a model reach the output, and ONNX files whose weights lie in files of their own."""

import errno
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from wcompress import WcompressError
from wcompress.api.open import open_source
from wcompress.ir.companions import companions
from wcompress.sources.request import SourceRequest

from ..graphs import gaussian, run

FLOATS = gaussian(64, 64)
IR = ("openvino_model.xml", "openvino_model.bin")
POOLING = {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}


def write(folder, names, content=b"{}"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return set(names)


def kept(source):
    with open_source(SourceRequest.checked(source)) as opened:
        return set(companions(opened.files))


def test_every_tokenizer_template_and_processor_file_is_kept(tmp_path):
    write(tmp_path, IR)
    texts = """config.json generation_config.json tokenizer.json merges.txt qwen.tiktoken chat_template.jinja LICENSE
        additional_chat_templates/tool_use.jinja video_preprocessor_config.json 1_Pooling/config.json metadata.yaml
        qformer_tokenizer/tokenizer_config.json qformer_tokenizer/vocab.txt openvino_tokenizer.xml Notice.txt
        tokenizer.model tokenizer.model.v3 source.spm sentencepiece.bpe.model openvino_tokenizer.bin"""
    expected = write(tmp_path, texts.split()) | write(tmp_path, ["modules.json"], [{"path": ""}, POOLING])
    assert kept(tmp_path) == expected


def test_nothing_is_kept_for_a_part_of_its_name(tmp_path):
    private = """hf_token.txt tokens.txt token.json wandb_config.json id_rsa label_vocab.json license_key.txt notes.md
        my_template.jinja tokenizer_notes.txt best.model config.json.bak modeling_novel.py calibration.jsonl photo.png
        1_Pooling/secrets.json additional_chat_templates/keys.txt old_tokenizer/tokenizer.json weights.npz"""
    write(tmp_path, [*private.split(), *IR, "config.json"])
    write(tmp_path, ["modules.json"], [POOLING])
    assert kept(tmp_path) == {"config.json", "modules.json"}


def test_code_is_kept_if_a_config_names_it_with_what_it_imports_and_reads(tmp_path):
    write(tmp_path, [*IR, "words.bpe", "train.py", "keys.txt", "helper.py"])
    write(tmp_path, ["config.json"], {"auto_map": {"AutoConfig": "settings.Config", "AutoModel": "a/b--far.Model"}})
    write(tmp_path, ["tokenizer_config.json"], {"auto_map": {"AutoTokenizer": ["splitter.Splitter", None]}})
    write(tmp_path, ["settings.py"], b"from .helper import thing\nimport train")
    write(tmp_path, ["splitter.py"], b"NAMES = {'vocab_file': 'words.bpe', 'log_file': 'keys.txt'}")
    code = {"settings.py", "helper.py", "splitter.py", "words.bpe"}
    assert kept(tmp_path) == {"config.json", "tokenizer_config.json", *code}


@pytest.mark.parametrize("mark", ["config.json", "model_index.json"])
def test_the_users_folders_and_other_models_stay_behind(tmp_path, mark):
    write(tmp_path, [mark, *(name if mark == "config.json" else f"unet/{name}" for name in IR)])
    others = """src/app.py templates/index.jinja .git/config .env original/params.json
        checkpoint-500/config.json checkpoint-500/tokenizer.json"""
    write(tmp_path, others.split())
    assert kept(tmp_path) == {mark}


def test_a_named_part_keeps_the_others_but_no_other_form_of_itself(tmp_path):
    parts = ("language_model", "language_model_fp32", "vision_embeddings_model")
    write(tmp_path, ["config.json", "model.onnx", *(f"openvino_{p}.{kind}" for p in parts for kind in ("xml", "bin"))])
    vision = {"openvino_vision_embeddings_model.xml", "openvino_vision_embeddings_model.bin"}
    assert kept(tmp_path / "openvino_language_model.xml") == {"config.json", *vision}
    assert kept(tmp_path / "model.onnx") == {"config.json"}


def test_a_voice_keeps_its_own_settings_and_not_its_neighbours(tmp_path):
    write(tmp_path, ["amy.onnx", "amy.onnx.json", "joe.onnx", "joe.onnx.json"])
    assert kept(tmp_path / "amy.onnx") == {"amy.onnx.json"}
    write(tmp_path / "again", [*IR, "amy.onnx.json"])
    assert kept(tmp_path / "again") == {"amy.onnx.json"}


def test_a_pipeline_keeps_its_nested_files_and_a_part_that_is_left_in_torch(tmp_path):
    index = {name: ["library", "Class"] for name in ("vae", "tokenizer_2", "scheduler", "safety_checker")}
    write(tmp_path, [f"vae_decoder/{name}" for name in IR] + ["scheduler/hf_token.txt"])
    nested = """vae_decoder/config.json scheduler/scheduler_config.json safety_checker/config.json
        safety_checker/model.safetensors tokenizer_2/openvino_tokenizer.bin
        tokenizer_2/additional_chat_templates/edit.jinja"""
    expected = write(tmp_path, nested.split())
    expected |= write(tmp_path, ["model_index.json"], index | {"image_encoder": [None, None]})
    assert kept(tmp_path) == expected


def test_a_layer_after_the_pooling_is_kept_in_one_form(tmp_path):
    write(tmp_path, [*IR, "2_Dense/config.json", "2_Dense/model.safetensors", "2_Dense/pytorch_model.bin"])
    write(tmp_path, ["modules.json"], [POOLING, {"path": "2_Dense", "type": "sentence_transformers.models.Dense"}])
    assert kept(tmp_path) == {"modules.json", "2_Dense/config.json", "2_Dense/model.safetensors"}
    write(tmp_path, ["modules.json"], ["1_Pooling"])
    with pytest.raises(WcompressError, match=r"modules\.json must hold a list of objects"):
        kept(tmp_path)


def cached_onnx(folder, location):
    """As in the Hub's cache: each file is a link to one with another name, in another folder."""
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [64, 64]) for name in "xy")
    product = helper.make_node("MatMul", ["x", "w"], ["y"])
    model = helper.make_model(helper.make_graph([product], "graph", [x], [y], [numpy_helper.from_array(FLOATS, "w")]))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    contents = {"model.onnx": model.SerializeToString(), location: FLOATS.tobytes(), "../config.json": b"{}"}
    (folder / "snapshot" / "onnx" / "data").mkdir(parents=True)
    for index, (name, content) in enumerate(contents.items()):
        write(folder, [f"blobs/{index}"], content)
        (folder / "snapshot" / "onnx" / name).symlink_to(folder / f"blobs/{index}")
    return folder / "snapshot" / "onnx" / "model.onnx"


@pytest.mark.parametrize("location", ["model.onnx_data", f"data/{'long' * 40}"], ids=["beside", "below"])
@pytest.mark.parametrize("on_one_disk", [True, False])
def test_an_onnx_file_whose_data_is_a_link_opens(tmp_path, monkeypatch, location, on_one_disk):
    def across_disks(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    if not on_one_disk:
        monkeypatch.setattr(Path, "hardlink_to", across_disks)
    source = cached_onnx(tmp_path, location)
    with open_source(SourceRequest.checked(source)) as opened:
        np.testing.assert_allclose(run(opened.files.read()[""], [np.eye(64, dtype="f4")])[0], FLOATS, atol=1e-6)
        assert opened.files.size > FLOATS.nbytes
    assert kept(source) == {"config.json"}


def test_onnx_data_outside_the_models_folder_is_still_refused(tmp_path):
    with (
        open_source(SourceRequest.checked(cached_onnx(tmp_path, "../weights"))) as opened,
        pytest.raises(WcompressError, match="outside"),
    ):
        opened.files.read()
