"""The model card: its front matter, its command, and every one of its snippets, run as a reader would."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import openvino as ov
import pytest
import transformers
import yaml
from safetensors.numpy import save_file

from wcompress import compress_checkpoint
from wcompress.data.media import made_up_images
from wcompress.output.card import loading

from ..genai.test_run import EMBEDDER, RERANKER, SPOKEN, reference_vectors
from ..graphs import gaussian, stack

TEXTS = ["What do cats eat?", "Cats eat fish and mice.", "Taxes are due in April."]
SMALL = {
    "genai_chat": ("qwen3", "answer"),
    "genai_vision_language": ("llava", "answer"),
    "optimum_vision_language": ("llava", "answer"),
    "optimum_text": ("t5", "tokenizer"),
    "optimum_diffusion": ("diffusion", "picture"),
    "openvino_image": ("vit", "outputs"),
    "openvino_text": ("bert", "outputs"),
    "openvino_ctc": ("wav2vec2", "transcript"),
}
TESTED_APART = {"genai_speech", "genai_reranker", "genai_embedder", "openvino_embedder", "openvino"}


def block(folder, language, index=0):
    return re.findall(rf"^```{language}\n(.*?)^```$", (folder / "README.md").read_text(), re.S | re.M)[index]


@pytest.fixture
def after_snippet(tmp_path, monkeypatch):
    """Compresses a model, checks which snippet its card has, and gives the variables that running it leaves."""

    def run(source, snippet):
        used, filled = [], loading._filled
        monkeypatch.setattr(loading, "_filled", lambda chosen, common: used.append(chosen[0]) or filled(chosen, common))
        compress_checkpoint(source, tmp_path / "out")
        assert used == [snippet]
        monkeypatch.chdir(tmp_path / "out")
        next(made_up_images(1)).save("picture.jpg")
        shutil.copy(SPOKEN, "speech.wav")
        variables = {}
        exec(block(tmp_path / "out", "python"), variables)
        return variables

    return run


def test_no_snippet_is_left_out():
    assert {file.stem for file in Path(loading.__file__).with_name("snippets").iterdir()} == {*SMALL, *TESTED_APART}


@pytest.mark.filterwarnings("ignore:The output has no tokenizer IR.*Wav2Vec2")
@pytest.mark.parametrize("snippet", SMALL)
@pytest.mark.first_case
def test_the_snippet_runs_a_small_model(after_snippet, exported, monkeypatch, snippet):
    name, result = SMALL[snippet]
    if snippet == "optimum_vision_language":
        monkeypatch.setattr(loading, "VISION_LANGUAGE_TYPES", ())
        monkeypatch.setattr(transformers.LlavaConfig, "pad_token_id", None, raising=False)  # optimum 2.4 needs it
    assert after_snippet(exported(name), snippet)[result]


def test_the_snippet_of_a_bare_graph_compiles_it(after_snippet, tmp_path):
    ov.save_model(stack(), tmp_path / "model.xml")
    assert after_snippet(tmp_path / "model.xml", "openvino")["model"].input().any_name == "ids"


@pytest.mark.hub
def test_the_snippet_transcribes(after_snippet, exported):
    assert "good morning" in after_snippet(exported("openai/whisper-tiny"), "genai_speech")["transcript"].lower()


@pytest.mark.hub
def test_the_snippet_ranks(after_snippet, exported):
    assert [index for index, _ in after_snippet(exported(RERANKER), "genai_reranker")["ranking"]] == [1, 0]


@pytest.mark.hub
@pytest.mark.parametrize("snippet", ["genai_embedder", "openvino_embedder"])
def test_the_snippet_pools_as_the_model_does(after_snippet, exported, tmp_path, snippet):
    shutil.copytree(exported(EMBEDDER), tmp_path / "in", copy_function=os.link)
    if snippet == "openvino_embedder":  # GenAI lacks this pooling, which differs from the mean only in length
        (file := tmp_path / "in/1_Pooling/config.json").unlink()
        file.write_text(json.dumps({"pooling_mode_mean_sqrt_len_tokens": True}))
    vectors = after_snippet(tmp_path / "in", snippet)["vectors"][-2:]
    assert np.einsum("tw,tw->t", vectors, reference_vectors(TEXTS[1:])).min() > 0.995


@pytest.mark.hub
def test_the_snippet_applies_a_dense_layer(after_snippet, exported, tmp_path):
    source, weight, bias = tmp_path / "in", gaussian(32, 384), gaussian(32) / 4
    shutil.copytree(exported(EMBEDDER), source)
    modules = json.loads((source / "modules.json").read_text())[:2]
    modules += [{"path": "2_Dense", "type": "sentence_transformers.models.Dense"}]
    (source / "modules.json").write_text(json.dumps(modules))
    (source / "2_Dense").mkdir()
    (source / "2_Dense/config.json").write_text('{"activation_function": "torch.nn.modules.activation.Tanh"}')
    save_file({"linear.weight": weight / 8, "linear.bias": bias}, source / "2_Dense/model.safetensors")
    found = after_snippet(source, "openvino_embedder")
    pooled = (found["states"] * found["mask"]).sum(1) / found["mask"].sum(1)
    np.testing.assert_allclose(found["vectors"], np.tanh(pooled @ weight.T / 8 + bias), atol=1e-5)


@pytest.mark.hub
def test_the_front_matter_names_the_base_and_its_licence(tmp_path):
    compress_checkpoint("HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path / "out", "int4_asym", effort="fast")
    front = yaml.safe_load((tmp_path / "out/README.md").read_text().split("---")[1])
    assert (front["base_model"], front["license"]) == ("HuggingFaceTB/SmolLM2-135M-Instruct", "apache-2.0")
    assert (front["base_model_relation"], front["pipeline_tag"]) == ("quantized", "text-generation")


def test_the_card_has_the_verdict_and_its_command_gives_the_same_model(cli, exported, tmp_path, monkeypatch):
    shutil.copytree(exported("qwen3"), tmp_path / "<b>model", copy_function=os.link)
    result = compress_checkpoint(tmp_path / "<b>model", tmp_path / "out", "int4_sym", group_size=32, awq=False)
    card = (tmp_path / "out/README.md").read_text()
    assert result.report.measurement.verdict.figures in card
    assert "<b>" not in re.sub(r"(?s)```.*?```", "", card).replace("\\<", "")
    monkeypatch.chdir(tmp_path)
    assert cli(*shlex.split(block(tmp_path / "out", "sh", -1))[1:])[0] == 0
    assert Path("compressed/openvino_model.bin").read_bytes() == Path("out/openvino_model.bin").read_bytes()
