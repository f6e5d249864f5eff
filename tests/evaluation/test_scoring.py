"""Scores against the right answers, held to figures that are worked out another way."""

import json
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import openvino_genai
import pytest
import sacrebleu
from sklearn.metrics import f1_score, ndcg_score

from wcompress import WcompressError, compare, compress_checkpoint, evaluate
from wcompress.data.dataset import open_dataset
from wcompress.data.media import made_up_images
from wcompress.data.tasks.task import Item, Match, Task
from wcompress.data.tokens import builtin_passages
from wcompress.evaluation import sequences
from wcompress.evaluation.scoring import encoders, language, scorer
from wcompress.evaluation.scoring.sheets import label_metrics
from wcompress.ir.files import folder_files
from wcompress.runtime.language import LanguageModel, Roles
from wcompress.runtime.likelihood import Continued, Likelihoods
from wcompress.runtime.model import LoadedModel
from wcompress.runtime.writing import Prompt, end_tokens, written_alone, written_by

from ..graphs import CORE, run
from ..sources.direct.configs import FAMILIES, NEWER, TEXT
from ..sources.direct.random_weights import write_random

WORDS = " ".join(builtin_passages("evaluation")).split()
PROMPTS = [" ".join(WORDS[4 * at : 4 * at + 3 + at % 5]) for at in range(80)]


def write_lines(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return file


@pytest.fixture(scope="module")
def models(exported, tmp_path_factory):
    """The original, a copy of it, and a ruin."""
    folder = tmp_path_factory.mktemp("builds")
    shutil.copytree(exported("qwen3"), folder / "copy")
    compress_checkpoint(exported("qwen3"), folder / "ruined", "int2_sym", effort="fast", group_size=-1)
    return exported("qwen3"), folder / "copy", folder / "ruined"


@pytest.fixture(scope="module")
def questions():
    choices = [[" ".join(WORDS[3 * at + 9 * k :][: 1 + (at + k) % 3]) + "!" * k for k in range(3)] for at in range(80)]
    return [
        {"query": text, "choices": own, "gold": "ABC"[at % 3]}
        for at, (text, own) in enumerate(zip(PROMPTS, choices, strict=True))
    ]


def test_builds_are_scored_on_what_genai_writes_and_a_ruin_fails_its_gate(models, tmp_path, cli, monkeypatch):
    pipeline, rows = openvino_genai.LLMPipeline(models[2].parent / "copy", "CPU"), []
    for prompt in PROMPTS[:12]:
        prompt += "<script>"
        said = pipeline.generate([f"<s>user\n{prompt}</s>"], max_new_tokens=3, apply_chat_template=False).texts[0]
        rows.append({"prompt": prompt, "expected": said})
    runs, sheet_of, states = [], language.sheet_of, sequences.SegmentedDecoder.states
    monkeypatch.setattr(scorer, "sheet_of", lambda *given: runs.append(given[0].label) or sheet_of(*given))
    monkeypatch.setattr(sequences.SegmentedDecoder, "states", lambda *given: runs.append("states") or states(*given))
    page, junit = tmp_path / "r.html", tmp_path / "r.xml"
    flags = ["--dataset", write_lines(tmp_path / "t.jsonl", rows), "--max-new-tokens", 3, "--match", "exact", "--quick"]
    status, out, _ = cli(
        "evaluate", *models, *flags, "--require", "accuracy>=-2%", "--junit", junit, "--report", page, "--json"
    )
    copy, ruined = json.loads(out)["builds"].values()
    assert (status, copy["passed"], ruined["passed"]) == (3, True, False)
    assert (runs.count("original"), runs.count("states")) == (1, 3)
    same, lost = copy["scores"][0], ruined["scores"][0]
    assert same["original"] == same["compressed"] > 0.7
    assert (same["broke"], same["mended"], copy["broken"]) == (0, 0, [])
    assert lost["high"] < 0 < lost["broke"] == len(ruined["broken"])
    suites = ElementTree.parse(junit).getroot()
    assert [(each.get("name"), len(each.findall("*/failure"))) for each in suites] == [("copy", 0), ("ruined", 1)]
    assert "&lt;script&gt;" in page.read_text(encoding="utf-8")
    assert "<script" not in page.read_text(encoding="utf-8")


def test_no_other_file_is_replaced(models, tmp_path):
    (mine := tmp_path / "mine.xml").write_text("<testsuites/>")
    with pytest.raises(WcompressError, match="is not a JUnit file of wcompress"):
        evaluate(*models[:2], require="kl<1", junit=mine, force=True)
    assert mine.read_text() == "<testsuites/>"


def test_with_no_answers_faults_are_counted_and_each_ratio_has_its_interval(models):
    result = compare(
        models[0], {"same": models[1]}, dataset=[{"prompt": text} for text in PROMPTS[:4]], max_new_tokens=40
    )
    found = result.builds["same"]
    assert (found.scores, [each.metric for each in found.faults]) == ((), ["loops", "unfinished"])
    assert found.faults[1].original == found.faults[1].compressed > 0
    assert [each.what.partition(" after")[0] for each in (*found.latency, *found.throughput)] == [
        "first token",
        "each further token",
        "tokens a second, 8 at once",
    ]
    assert all(each.speed.low < each.speed.ratio < each.speed.high for each in (*found.latency, *found.throughput))
    assert f"turns on {CORE.get_property('CPU', 'FULL_DEVICE_NAME').strip()}" in " ".join(str(result).split())


def test_choices_equal_the_harnesss_own_item_for_item(models, questions, tmp_path):
    import lm_eval
    from lm_eval.models.optimum_lm import OptimumLM
    from lm_eval.tasks import TaskManager

    file, task = write_lines(tmp_path / "quiz.jsonl", questions), tmp_path / "quiz.yaml"
    described = {"task": "quiz", "dataset_path": "json", "test_split": "test", "output_type": "multiple_choice"}
    described["dataset_kwargs"] = {"data_files": {"test": str(file)}, "cache_dir": str(tmp_path / "cache")}
    described |= {"doc_to_text": "query", "doc_to_choice": "choices", "doc_to_target": "{{'ABC'.index(gold)}}"}
    task.write_text(json.dumps(described | {"metric_list": [{"metric": "acc", "aggregation": "mean"}]}))
    (f32 := tmp_path / "f32.json").write_text(
        '{"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}'
    )
    right = []
    for folder in (models[0], models[2]):
        peer, manager = (
            OptimumLM(pretrained=str(folder), ov_config=str(f32), batch_size=32),
            TaskManager(include_defaults=False),
        )
        samples = lm_eval.simple_evaluate(peer, tasks=[str(task)], task_manager=manager, bootstrap_iters=0)["samples"]
        right.append(np.array([each["acc"] for each in samples["quiz"]]))
    found = evaluate(models[0], models[2], dataset=file, tasks=task, quick=True, require="accuracy>=0")
    assert [(each.task, each.metric) for each in found.scores] == [("quiz.jsonl", "accuracy"), ("quiz", "acc")]
    for score in found.scores:
        assert (score.original, score.compressed) == (right[0].mean(), right[1].mean())
        assert [each.item - 1 for each in found.broken if each.task == score.task] == list(
            np.flatnonzero(right[0] > right[1])
        )
    assert (found.scores[0].broke > 0, len(found.requirements)) == (True, 2)
    with pytest.raises(WcompressError, match="no task of lm-evaluation-harness"):
        evaluate(*models[:2], tasks=[tmp_path / "absent.yaml"], quick=True)


def test_the_harness_marks_written_replies_and_whole_texts(models, tmp_path):
    file = write_lines(tmp_path / "texts.jsonl", [{"text": text} for text in PROMPTS[:6]])
    data = {"data_files": {"test": str(file)}, "cache_dir": str(tmp_path / "cache")}
    common = {"dataset_path": "json", "dataset_kwargs": data, "test_split": "test", "doc_to_text": "text"}
    anything = {"name": "any", "filter": [{"function": "regex", "regex_pattern": "(?s)()"}, {"function": "take_first"}]}
    kinds = {
        "writing": {
            "output_type": "generate_until",
            "doc_to_target": "never",
            "generation_kwargs": {"until": ["e"], "max_gen_toks": 6},
            "filter_list": [anything, anything | {"name": "other"}],
            "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
        },
        "reading": {
            "output_type": "loglikelihood_rolling",
            "doc_to_target": "text",
            "metric_list": [{"metric": "bits_per_byte"}],
        },
    }
    for name, own in kinds.items():
        (tmp_path / f"{name}.yaml").write_text(json.dumps({"task": name, **common, **own}))
    found = evaluate(
        *models[::2], tasks=",".join(str(tmp_path / f"{name}.yaml") for name in kinds), quick=True, samples=4
    )
    assert [(each.metric, each.items) for each in found.scores] == [
        ("exact_match,any", 4),
        ("exact_match,other", 4),
        ("bits_per_byte", 4),
    ]
    bits = found.scores[2]
    assert (bits.is_share, bits.higher_is_better, bits.low < bits.difference < bits.high) == (False, False, True)
    assert 1 < bits.original < 9


@pytest.mark.parametrize("name", ["vit", "t5", "llava"])
@pytest.mark.first_case
def test_remembering_the_original_changes_no_figure(exported, name, tmp_path):
    build = compress_checkpoint(exported(name), tmp_path / "out", "int8_sym").output
    (tmp_path / "pictures").mkdir()
    for index, image in enumerate(made_up_images(2)):
        image.save(tmp_path / "pictures" / f"{index}.png")
    options = {"dataset": PROMPTS[:2] if name == "t5" else tmp_path / "pictures", "quick": True}
    together = compare(exported(name), [exported(name), build], **options)
    assert together.builds["out"] == evaluate(exported(name), build, **options)


@pytest.mark.parametrize("family", ["lfm2", "llama", "gemma3", "granite4", "qwen3_5", "gpt_oss", "gemma4", "deepseek"])
@pytest.mark.first_case
def test_sharing_a_context_changes_no_likelihood(family, tmp_path):
    kind, fields = (FAMILIES | NEWER)[family]
    source = write_random({"model_type": kind, "dtype": "float32", **TEXT, **fields}, tmp_path / "checkpoint")
    folder = compress_checkpoint(source, tmp_path / "out", weight_format="fp32", disable_convert_tokenizer=True).output
    loaded, rng = LoadedModel.of_files(folder_files(folder)), np.random.default_rng(0)

    def tokens(most):
        return rng.integers(4, 200, rng.integers(1, most)).tolist()

    asked = [Continued(tokens(12), [tokens(5) for _ in range(1 + at % 3)]) for at in range(20)]
    found, plain = (
        Likelihoods(loaded, Roles(""), "CPU", True)(asked, lambda _: None),
        LanguageModel(loaded.parts, Roles("")),
    )
    for (context, continuations), weighed in zip(asked, found, strict=True):
        for own, each in zip(continuations, weighed, strict=True):
            plain.start()
            logits = plain.step(np.array([context + own]))[0, len(context) - 1 : -1]
            chances = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
            assert each.log_probability == pytest.approx(chances[range(len(own)), own].sum(), abs=1e-3)
    prompts = [Prompt(each.context, 3) for each in asked[:4]]
    batched, why_not = written_by(loaded, Roles(""), prompts, "CPU", lambda _: None)
    alone = [written_alone(plain, end_tokens(loaded), prompt) for prompt in prompts]
    assert why_not is None
    assert sum(a == b for a, b in zip(batched, alone, strict=True)) >= 3  # in bf16, a near tie may go either way


def test_the_measures_equal_those_of_their_libraries():
    rng = np.random.default_rng(0)
    expected, given = rng.integers(0, 4, 50).tolist(), rng.integers(0, 5, 50).tolist()
    assert label_metrics(expected, given)[1].of() == pytest.approx(
        f1_score(expected, given, labels=range(4), average="macro")
    )
    said, references = PROMPTS[:9], [f"{text[2:]} and so on" for text in PROMPTS[:9]]
    assert 100 * language._chrf(said, [[each] for each in references]).of() == pytest.approx(
        sacrebleu.corpus_chrf(said, [references]).score
    )
    scores, passages = rng.random((5, 30)), list(map(str, range(30)))
    task = Task("", [Item(at, "", Match.SEARCH, passages[:6]) for at in range(5)])
    ndcg, mrr, recall = encoders._ranked(task, ((passages, row) for row in scores)).metrics
    ranks = (-scores).argsort(1).argsort(1)[:, :6] + 1
    assert ndcg.of() == pytest.approx(ndcg_score(np.tile(np.arange(30) < 6, (5, 1)), scores, k=10))
    assert (mrr.of(), recall.of()) == pytest.approx(
        (((ranks.min(1) <= 10) / ranks.min(1)).mean(), (ranks <= 10).mean())
    )
    assert encoders._ranked(task, [(passages, np.ones(30))] * 5).metrics[0].of() == 0


def test_pictures_are_labelled_by_their_folders(exported, tmp_path):
    import transformers

    model, right = CORE.read_model(exported("vit") / "openvino_model.xml"), 0
    processor = transformers.AutoImageProcessor.from_pretrained(exported("vit"))
    for index, image in enumerate(made_up_images(6)):
        logits = run(model, processor(images=image, return_tensors="np")["pixel_values"])[0]
        label = logits.argmax() if index % 3 else logits.argmin()
        (folder := tmp_path / "pictures" / f"label_{label}").mkdir(parents=True, exist_ok=True)
        image.save(folder / f"{index}.png")
        right += bool(index % 3)
    found = evaluate(exported("vit"), model, dataset=tmp_path / "pictures", quick=True)
    assert [(each.metric, each.items) for each in found.scores] == [("accuracy", 6), ("F1", 6)]
    assert found.scores[0].original == right / 6


@pytest.mark.hub
def test_an_embedder_is_scored_on_finding_each_querys_passage(exported):
    facts = {"What do bees make?": "Honey comes from hives.", "Capital of Japan?": "Tokyo is its largest city."}
    rows = [{"query": query, "positive": passage, "negative": "Taxes are due."} for query, passage in facts.items()]
    folder = exported("sentence-transformers/all-MiniLM-L6-v2")
    found = evaluate(folder, CORE.read_model(folder / "openvino_model.xml"), dataset=rows, quick=True)
    assert [(each.metric, each.compressed) for each in found.scores] == [("nDCG@10", 1), ("MRR@10", 1), ("recall@1", 1)]
    assert found.verdict().grade is None


def test_a_translator_gets_chrf_and_an_unused_answer_a_message(exported):
    rows = [{"source": text, "reference": text, "gold_rating": 3} for text in PROMPTS[:4]]
    found = evaluate(exported("t5"), exported("t5"), dataset=rows, quick=True, max_new_tokens=4, system="Repeat:")
    assert [(each.metric, each.difference) for each in found.scores] == [("chrF", 0)]
    assert any("'gold rating' may hold answers" in note for note in found.notes)


def test_max_drop_gives_the_smallest_scored_model_within_it(models, questions, tmp_path, cli):
    hard = write_lines(tmp_path / "quiz.jsonl", questions)
    original = LoadedModel.of_files(folder_files(models[0]))
    task = scorer.Scorer(original, open_dataset(hard), scorer.EvaluationRequest())
    own = [
        row | {"gold": "ABC"[row["choices"].index(said)]}
        for row, said in zip(questions, task._expected[0].replies, strict=True)
    ]
    flags = [
        "compress",
        models[0],
        "-o",
        tmp_path / "out",
        "--eval-dataset",
        write_lines(hard, own),
        "--effort",
        "fast",
    ]
    status, _, err = cli(*flags, "--max-drop", "2%")
    assert status == 1
    assert "has 80 items, which cannot show a drop as small as 2%. That takes 189" in err[-1]
    status, out, _ = cli(*flags, "--max-drop", "5%", "--json", "--report", tmp_path / "out" / "r.html")
    result = json.loads(out)
    score, note = result["evaluation"]["scores"][0], next(each for each in result["notes"] if "were scored" in each)
    assert (status, score["original"], result["evaluation"]["passed"]) == (0, 1, True)
    tried = [(float(size), float(change)) for size, change in re.findall(r"([\d.]+) kB \((.*?)\)", note)]
    size, change = min(each for each in tried if each[1] >= -5)
    assert 2 <= len(tried) <= 6
    assert (result["file_bytes"] / 1e3, 100 * score["compressed"] - 100) == pytest.approx((size, change), abs=0.3)
    published = "".join(
        (tmp_path / "out" / name).read_text(encoding="utf-8") for name in ("README.md", "wcompress.json", "r.html")
    )
    assert "accuracy" in published
    assert not [row for row in own if len(row["query"]) > 20 and row["query"] in published]
    assert cli("report", tmp_path / "out", "-o", tmp_path / "again.html")[0] == 0
