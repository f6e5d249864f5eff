"""`wcompress run`, beside what OpenVINO GenAI and transformers give when they are called directly."""

import io
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import openvino as ov
import openvino_genai
import pytest
import soundfile
from PIL import Image

from wcompress.cli import run as command
from wcompress.ir.genai import VISION_LANGUAGE_TYPES

from ..cli.test_cli import fails
from ..graphs import stack

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
SPOKEN = Path(__file__).with_name("spoken.ogg")  # eSpeak NG says "Good morning. This is a test.", at 22,050 Hz
QUERY, PASSAGES = "What do cats eat?", ["Taxes are due in April.", "Cats eat fish and mice.", "Dogs eat meat."]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdin", io.StringIO())


def changed(folder, name, **fields):
    """A copy of the model with these fields in one of its configs."""
    shutil.copytree(folder, "changed", copy_function=os.link)
    config = json.loads((folder / name).read_text())
    Path("changed", name).unlink()
    Path("changed", name).write_text(json.dumps(config | fields))
    return Path("changed")


def reference_vectors(texts):
    """As the embedder's own card computes them."""
    import transformers

    inputs = transformers.AutoTokenizer.from_pretrained(EMBEDDER)(texts, padding=True, return_tensors="pt")
    states = transformers.AutoModel.from_pretrained(EMBEDDER)(**inputs)[0].detach().numpy()
    sums = (states * inputs.attention_mask.numpy()[..., None]).sum(1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def test_a_chat_model_answers_a_prompt_a_file_or_a_pipe_as_genai_does(cli, cli_json, exported, monkeypatch):
    folder, pieces = exported("qwen3"), []
    expected = openvino_genai.LLMPipeline(folder, "CPU").generate("Hello there", max_new_tokens=12).strip()
    with monkeypatch.context() as patch:
        patch.setattr(command, "show", pieces.append)
        status, _, err = cli("run", folder, "Hello there", "--max-new-tokens", 12)
    assert (status, len(pieces) > 2, "".join(pieces).split()[0]) == (0, True, expected.split()[0])
    assert (err[-2].startswith("12 tokens, the first after "), "Peak memory " in err[-1]) == (True, True)
    Path("PROMPT.TXT").write_bytes("\ufeffHello there\r\n".encode())
    monkeypatch.setattr(sys, "stdin", io.StringIO("Hello there\n"))
    for given in (["PROMPT.TXT"], []):
        result = cli_json("run", folder, "--device", "cpu", "--max-new-tokens", 12, *given)
        assert result["results"] == [{"prompt": "Hello there", "answer": expected}]
        assert min(result["tokens_per_second"], result["peak_memory_bytes"] - 50e6) > 0


def test_a_system_message_goes_before_the_prompt(cli, cli_json, exported):
    history = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
    pipeline = openvino_genai.LLMPipeline(exported("qwen3"), "CPU")
    expected = pipeline.generate(openvino_genai.ChatHistory(history), max_new_tokens=12).texts[0].strip()
    told, plain = (
        cli_json("run", exported("qwen3"), "Hello", "--max-new-tokens", 12, *flags)["results"][0]["answer"]
        for flags in (["--system", "Be brief."], [])
    )
    assert plain != told == expected


def test_a_conversation_on_a_terminal_remembers_its_turns(cli_json, exported, monkeypatch):
    typed = io.StringIO("One\nTwo\n\nNot read\n")
    typed.isatty = lambda: True
    monkeypatch.setattr(sys, "stdin", typed)
    first, second = cli_json("run", exported("qwen3"), "--max-new-tokens", 6)["results"]
    pipeline = openvino_genai.LLMPipeline(exported("qwen3"), "CPU")
    said = [("user", "One"), ("assistant", pipeline.generate("One", max_new_tokens=6)), ("user", "Two")]
    history = openvino_genai.ChatHistory([{"role": role, "content": text} for role, text in said])
    assert first["answer"] == said[1][1].strip()
    assert second["answer"] == pipeline.generate(history, max_new_tokens=6).texts[0].strip()


def test_an_answer_ends_with_the_context_and_a_longer_prompt_is_refused(cli, exported):
    folder = changed(exported("qwen3"), "config.json", max_position_embeddings=24)
    status, _, err = cli("run", folder, "Hello")
    assert (status, "The model's context is full" in err[0]) == (0, True)
    fails(cli("run", folder, "Hello " * 30), "fills the model's context of 24 tokens")


@pytest.mark.parametrize(("stop", "status"), [(KeyboardInterrupt, 130), (BrokenPipeError, 141)])
def test_ctrl_c_or_a_closed_pipe_stops_the_answer(cli, exported, monkeypatch, stop, status):
    def show(piece):
        raise stop

    monkeypatch.setattr(command, "show", show)
    monkeypatch.setattr(sys, "stdout", sys.stdout)
    assert cli("run", exported("qwen3"), "Hello")[0] == status


def test_a_models_control_codes_do_not_reach_the_terminal(capsys):
    command._show_piece("a\x1b[2J\tb\u200d\n")
    assert capsys.readouterr().out == "a\\x1b[2J\tb\u200d\n"


def test_a_picture_is_described(cli_json, exported):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)
    Image.fromarray(pixels).convert("RGBA").save("a.PNG")
    (result,) = cli_json("run", exported("llava"), "a.PNG", "--max-new-tokens", 8)["results"]
    pipeline = openvino_genai.VLMPipeline(exported("llava"), "CPU")
    seen, blind = (
        pipeline.generate(result["prompt"], max_new_tokens=8, **given).texts[0].strip()
        for given in ({"image": ov.Tensor(pixels[None])}, {})
    )
    assert result["answer"] == seen != blind


def test_an_architecture_that_genai_lacks_is_named_with_what_to_use(cli, exported):
    folder = changed(exported("llava"), "config.json", model_type="idefics3")
    fails(cli("run", folder, "Hello"), "does not know the architecture idefics3. Load it with OVModelForVisualCausalLM")
    assert "idefics3" not in VISION_LANGUAGE_TYPES


@pytest.mark.hub
def test_speech_is_transcribed_at_any_rate_and_with_two_channels(cli, exported):
    samples, rate = soundfile.read(SPOKEN)
    soundfile.write("stereo.WAV", np.stack([0 * samples, samples], 1), rate)
    status, out, err = cli("run", exported("openai/whisper-tiny"), "stereo.WAV", "--language", "EN")
    assert (status, "good morning" in out.lower(), "as fast as real time" in err[-2]) == (0, True, True)
    Path("bad.wav").write_text("text")
    fails(cli("run", exported("openai/whisper-tiny"), "stereo.WAV", "bad.wav"), "Cannot read the clip bad.wav")
    fails(cli("run", exported("openai/whisper-tiny"), "stereo.WAV", "--language", "elvish"), "Valid values: af, ")
    fails(cli("run", exported("openai/whisper-tiny"), "Hello"), "is text, but this model transcribes audio files")


@pytest.mark.hub
def test_texts_are_embedded_with_the_models_own_pooling(cli, cli_json, exported):
    Path("texts.txt").write_bytes("\ufeff{}\r\n\r\n{}\r\n{}\r\n".format(*PASSAGES).encode())
    found = cli_json("run", exported(EMBEDDER), QUERY, "texts.txt")["results"]
    assert [each["text"] for each in found] == [QUERY, *PASSAGES]
    np.testing.assert_allclose([each["embedding"] for each in found], reference_vectors([QUERY, *PASSAGES]), atol=0.01)
    _, out, err = cli("run", exported(EMBEDDER), QUERY, "word " * 300)
    assert (out.splitlines()[1], max(map(len, out.splitlines()))) == (f" 1.0000  {QUERY}", 100)
    assert "reads only the first 256 tokens of 1 of the texts" in err[0]


@pytest.mark.hub
@pytest.mark.slow
def test_passages_are_ranked_across_batches(cli, cli_json, exported):
    found = cli_json("run", exported(RERANKER), QUERY, *[PASSAGES[0]] * 9, *PASSAGES[1:])["results"]
    assert [(each["index"], each["text"]) for each in found[:2]] == [(9, PASSAGES[1]), (10, PASSAGES[2])]
    assert (len(found), found[0]["score"] > 0.9, found[-1]["score"] < 0.01) == (11, True, True)
    fails(cli("run", exported(RERANKER), QUERY), "give the passages")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([], "answers a prompt or a text file, and was given none"),
        ([" "], "The prompt is empty"),
        (["missing.jpg"], "There is no file missing.jpg"),
        ([SPOKEN], "is an audio clip, but this model answers"),
        (["Hi", "--language", "en"], "--language is for a speech model"),
        (["Hi", "--max-new-tokens", "0"], "--max-new-tokens must be a whole number"),
        (["Hi", "--device", "TPU"], "no device 'TPU'"),
    ],
)
def test_bad_input_is_refused_before_the_model_is_loaded(cli, exported, monkeypatch, given, message):
    monkeypatch.setattr(openvino_genai, "LLMPipeline", None)
    fails(cli("run", exported("qwen3"), *given), message)


def test_what_cannot_be_run_says_why(cli, exported):
    fails(cli("run", "nowhere", "Hi"), "There is no folder nowhere")
    fails(cli("run", ".", "Hi"), "holds no openvino_model.xml")
    ov.save_model(stack(), "plain/openvino_model.xml")
    fails(cli("run", "plain", "Hi"), "no pipeline for this kind of model")
    shutil.copytree(exported("qwen3"), "bare", ignore=shutil.ignore_patterns("openvino_*tokenizer.*"))
    fails(cli("run", "bare", "Hi"), "the folder has no openvino_tokenizer.xml")
    os.truncate("bare/openvino_model.bin", 100)
    fails(cli("run", "bare", "Hi"), "is cut short")


def test_3_bits_in_another_runtimes_order_are_refused_in_an_archive_too(cli, monkeypatch):
    ov.save_model(stack(), "model.xml")
    assert cli("compress", "model.xml", "-o", "out.wcz", "--mode", "int3_sym", "--effort", "fast")[0] == 0
    monkeypatch.setattr("wcompress.ir.three_bits._runtime_order", lambda: "another")
    monkeypatch.setattr("wcompress.archive.unpacking.warn", lambda *_, **__: None)
    fails(cli("run", "out.wcz", "Hi"), "cannot run the 3-bit weights of out.wcz")
