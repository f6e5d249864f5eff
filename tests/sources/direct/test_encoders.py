"""Embedders, rerankers, classifiers and Whisper, built directly, against transformers."""

import json

import numpy as np
import openvino_genai as genai
import pytest
import torch
import transformers as hf

from wcompress import compress_checkpoint
from wcompress.ir.files import folder_files
from wcompress.runtime.runner import Runner
from wcompress.sources.checkpoint.tensors import NotUnderstood

from ...graphs import CORE, relative_error
from .configs import TEXT
from .decoders import EXACT, TOKENS, built, write_decoder

SIZES = {name: value for name, value in TEXT.items() if name not in ("num_key_value_heads", "head_dim")}
HEADS = ["", "ForMaskedLM", "ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering"]


def write(folder, kind, head, **fields):
    torch.manual_seed(0)
    model = getattr(hf, f"AutoModel{head}").from_config(hf.AutoConfig.for_model(kind, **fields)).eval()
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) / 8 * (parameter.ndim == 1)
    model.save_pretrained(folder)
    return model


def assert_same_outputs(graph, model, padded=slice(-5, None)):
    mask = np.ones_like(TOKENS)
    mask[1, padded] = 0
    feeds = {"input_ids": TOKENS * mask, "attention_mask": mask, "token_type_ids": TOKENS % 2}
    feeds = {port.any_name: feeds[port.any_name] for port in graph.inputs}
    wanted = model(**{name: torch.from_numpy(values) for name, values in feeds.items()})
    for port, found in zip(graph.outputs, Runner(graph)(feeds), strict=True):
        kept = mask > 0 if found.shape[:2] == mask.shape else ...
        assert relative_error(found[kept], wanted[port.any_name].detach().numpy()[kept]) < 2e-5


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("kind", ["bert", "xlm-roberta"])
def test_each_head_gives_the_outputs_of_transformers_with_padding(tmp_path, kind, head):
    model = write(tmp_path / "in", kind, head, **SIZES)
    assert_same_outputs(built(tmp_path / "in", tmp_path / "out"), model)


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_a_text_with_more_tokens_than_positions_is_refused(tmp_path, kind):
    write(tmp_path / "in", kind, "", **SIZES | {"max_position_embeddings": 20, "pad_token_id": 1})
    graph, most = built(tmp_path / "in", tmp_path / "out"), 20 if kind == "bert" else 18

    def compile_for(length):
        """With a fixed length, since on a single core the runtime loses the errors of its shape inference."""
        graph.reshape({port.any_name: [1, length] for port in graph.inputs})
        CORE.compile_model(graph, "CPU", EXACT)

    compile_for(most)
    with pytest.raises(RuntimeError, match=f"at most {most} tokens"):
        compile_for(most + 1)


@pytest.mark.parametrize("padded", [slice(5), slice(-5, None)])
@pytest.mark.parametrize("head", ["", "ForSequenceClassification"])
def test_a_decoder_embeds_and_classifies_with_padding_on_either_side(tmp_path, head, padded):
    model = write(tmp_path / "in", "qwen3", head, **TEXT)
    assert_same_outputs(built(tmp_path / "in", tmp_path / "out"), model, padded)


@pytest.mark.parametrize(("module", "output"), [("Pooling", "last_hidden_state"), ("LogitScore", "logits")])
def test_a_decoders_modules_say_whether_it_is_an_embedder(tmp_path, module, output):
    folder = write_decoder("qwen3", tmp_path / "in")
    (folder / "modules.json").write_text(json.dumps([{"path": "1_Own", "type": f"sentence_transformers.{module}"}]))
    (folder / "1_Own").mkdir()
    (folder / "1_Own/config.json").write_text(json.dumps({"pooling_mode_lasttoken": True}))
    compress_checkpoint(folder, tmp_path / "out", exporter="direct")
    assert folder_files(tmp_path / "out").read()[""].output(0).any_name == output


@pytest.mark.parametrize(
    ("fields", "reason"),
    [({"position_embedding_type": "relative_key"}, "position_embedding_type"), ({"is_decoder": True}, "is_decoder")],
)
def test_another_kind_of_bert_is_left_to_optimum(tmp_path, fields, reason):
    write(tmp_path / "in", "bert", "", **SIZES, **fields)
    with pytest.raises(NotUnderstood, match=reason):
        built(tmp_path / "in", tmp_path / "out")


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", ""),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", "ForSequenceClassification"),
        pytest.param("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "", marks=pytest.mark.slow),
        pytest.param("intfloat/e5-small-v2", "", marks=pytest.mark.slow),
        pytest.param("google-bert/bert-base-uncased", "ForMaskedLM", marks=pytest.mark.slow),
        pytest.param("FacebookAI/xlm-roberta-base", "ForMaskedLM", marks=pytest.mark.slow),
        pytest.param("FacebookAI/roberta-base", "ForMaskedLM", marks=pytest.mark.slow),
        pytest.param("dslim/bert-base-NER", "ForTokenClassification", marks=pytest.mark.slow),
    ],
)
def test_a_published_encoder_is_built_directly(tmp_path, name, head):
    compress_checkpoint(name, tmp_path / "out", weight_format="fp32", exporter="direct")
    assert_same_outputs(
        folder_files(tmp_path / "out").read()[""], getattr(hf, f"AutoModel{head}").from_pretrained(name)
    )


@pytest.mark.hub
def test_whisper_says_what_it_does_in_transformers(tmp_path):
    name, time = "openai/whisper-tiny", np.arange(48000) / 16000
    compress_checkpoint(name, tmp_path / "out", weight_format="fp32", exporter="direct")
    samples = np.float32(np.sin(2000 * time + 300 * np.sin(4 * time)) * np.sin(9 * time) / 4)
    processor, model = hf.AutoProcessor.from_pretrained(name), hf.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    features = processor(samples, sampling_rate=16000, return_tensors="pt").input_features
    ids = np.array([[50258, 50259, 50359, 50363, 400, 370]])
    wanted = model(features, decoder_input_ids=torch.from_numpy(ids)).logits.detach().numpy()

    parts = folder_files(tmp_path / "out").read()
    heard = {"encoder_hidden_states": Runner(parts["encoder"])({"input_features": features.numpy()})[0].copy()}
    decoder, beams = Runner(parts["decoder"]), {"beam_idx": np.zeros(1, np.int32)}
    steps = [decoder({"input_ids": some.copy(), **heard, **beams})[0].copy() for some in np.split(ids, [4, 5], 1)]
    assert relative_error(np.concatenate(steps, 1), wanted) < 1e-4

    text = processor.batch_decode(model.generate(features, language="en", max_new_tokens=6), skip_special_tokens=True)
    pipeline = genai.WhisperPipeline(tmp_path / "out", "CPU", word_timestamps=True, **EXACT)
    said = pipeline.generate(samples.tolist(), language="<|en|>", max_new_tokens=6, word_timestamps=True)
    assert said.texts == text
    assert "".join(word.word for word in said.words) == text[0]
