"""Each kind of model is judged in its task's own terms."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from scipy.stats import spearmanr

from wcompress import WcompressError, compress_checkpoint, evaluate
from wcompress.data.media import made_up_images
from wcompress.data.tokens import builtin_passages

from ..genai.test_run import EMBEDDER, RERANKER, SPOKEN

PASSAGES = [text[:200] for text in builtin_passages("evaluation")]


@pytest.fixture
def pair(exported, tmp_path):
    def both(name, mode="int4_asym"):
        return exported(name), compress_checkpoint(exported(name), tmp_path / "out", mode, effort="fast").output

    return both


@pytest.fixture
def pictures(tmp_path):
    (folder := tmp_path / "pictures").mkdir()
    for index, image in enumerate(made_up_images(9)):
        image.save(folder / f"{index}.png")
    return folder


@pytest.mark.hub
@pytest.mark.slow
def test_speech_is_judged_against_references_or_else_the_originals_words(pair, tmp_path):
    (clips := tmp_path / "clips").mkdir()
    shutil.copy(SPOKEN, clips / "a.ogg")
    models = pair("openai/whisper-tiny", "int8_asym")
    alone = evaluate(*models, dataset=clips, quick=True)
    assert (alone.word_errors.original_rate, alone.word_errors.compressed_rate) == (None, 0)
    said = alone.answers[0].original.replace("morning", "evening")
    (clips / "metadata.csv").write_bytes(f"\ufeffFile_Name;Transcription\r\na.ogg;{said}\r\n".encode())
    result = evaluate(*models, dataset=clips, quick=True)
    assert result.word_errors.original_rate == pytest.approx(1 / len(said.split()))
    assert "Good morning" in result.answers[0].compressed


@pytest.mark.hub
def test_an_embedder_is_judged_after_its_own_pooling(pair):
    import optimum.intel as optimum
    import transformers

    models, cosines = pair(EMBEDDER), []
    found = evaluate(*models, dataset=PASSAGES[:6], quick=True).retrieval
    graphs = [optimum.OVModelForFeatureExtraction.from_pretrained(folder) for folder in models]
    for text in PASSAGES[:6]:
        inputs = transformers.AutoTokenizer.from_pretrained(models[0])(text, return_tensors="np")
        before, after = (graph(**inputs)[0][0].mean(0) for graph in graphs)
        cosines.append(before @ after / np.linalg.norm(before) / np.linalg.norm(after))
    assert (found.pooling, found.cosine_similarity) == ("mean pooling", pytest.approx(np.mean(cosines), abs=0.005))


@pytest.mark.hub
@pytest.mark.slow
def test_a_reranker_is_judged_by_its_order_and_calibrated_on_pairs(pair, tmp_path):
    import optimum.intel as optimum
    import transformers

    query, models = "How do I cook a meal?", pair(RERANKER)
    (file := tmp_path / "queries.jsonl").write_text(json.dumps({"query": query, "passages": PASSAGES[:8]}))
    result = evaluate(*models, dataset=file, quick=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(models[0])
    inputs = tokenizer([query] * 8, PASSAGES[:8], padding=True, return_tensors="np")
    graphs = (optimum.OVModelForSequenceClassification.from_pretrained(folder) for folder in models)
    expected = spearmanr(*(graph(**inputs)[0][:, 0] for graph in graphs)).statistic
    assert result.ranking.rank_correlation == pytest.approx(expected, abs=0.1)
    assert "cosine" not in str(result)
    report = compress_checkpoint(models[0], tmp_path / "probed", "int4_asym").report
    assert report.calibration.endswith("with the openings of its passages as queries")


def test_an_image_model_gets_its_top_class_speed_and_memory(pair, pictures):
    result = evaluate(*pair("vit"), dataset=pictures)
    same = result.outputs[0].top1_agreement
    assert (result.kind, result.headline()) == ("image", f"same top class {same:.0%} ({round(9 * same)} of 9)")
    for measured in (result.original_performance, result.compressed_performance):
        assert min(measured.items_per_second, measured.peak_memory_bytes - 30e6) > 0


def test_a_chat_model_is_judged_after_a_long_context_and_at_default_settings(pair):
    models = pair("qwen3")
    result = evaluate(*models, dataset=PASSAGES, samples=4, tokens=32, context=200, prompts="Hello")
    assert (result.context_tokens, result.long_context.tokens, result.answers[0].prompt) == (200, 50, "Hello")
    assert result.at_default_settings.kl == pytest.approx(result.predictions.kl, rel=0.3)
    assert result.at_default_settings.kl != result.predictions.kl
    with pytest.raises(WcompressError, match="Give a longer `dataset`"):
        evaluate(*models, dataset=["A few words"], context=200)


@pytest.mark.slow
def test_the_command_calibrates_and_judges_a_vision_language_model_on_pictures(exported, pictures, tmp_path):
    flags = [
        "--mode",
        "int4_asym",
        "--dataset",
        pictures,
        "--samples",
        "2",
        "--evaluate",
        "--prompt",
        "What?",
        "--json",
    ]
    command = [sys.executable, "-P", "-m", "wcompress", "compress", exported("llava"), "-o", tmp_path / "out", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["calibration"].startswith("2 pictures of pictures")
    assert "pictures of pictures" in result["evaluation"]["data"]
    assert result["evaluation"]["predictions"]["kl"] > 0
    assert result["evaluation"]["answers"][0]["prompt"] == "0.png: What?"
