"""What counts as one item: a row for a classifier or a translator, and a chat in its template for a chat model."""

import json

import numpy as np
import pytest
import transformers as hf
from scipy.special import softmax
from scipy.stats import entropy

from wcompress import compress_checkpoint, compress_weights, evaluate
from wcompress.data.rows import builtin_sentences
from wcompress.ir.files import read_model
from wcompress.runtime.feeds import token_feeds

from ..graphs import CORE, EXACT

ROWS = [" ".join(row.split()) for row in builtin_sentences().items if 20 < len(row) < 150 and '"' not in row][:40]
FILES = {
    "rows.txt": "\n".join(ROWS),
    "saved.txt": "\N{BYTE ORDER MARK}" + "\r\n\r\n".join(ROWS) + "\r\n",
    "rows.jsonl": "\n".join(json.dumps({"text": row, "label": 1}) for row in ROWS),
    "rows.csv": "\n".join(["text,label", *(f'"{row}",1' for row in ROWS)]),
}


def graph_in(folder):
    return read_model(folder / "openvino_model.xml")


def outputs_for(model, rows):
    compiled = CORE.compile_model(model, "CPU", EXACT)
    return np.array([compiled(token_feeds(model, np.array([ids])))[0][0] for ids in rows])


@pytest.mark.parametrize("name", FILES)
def test_each_row_is_one_item_for_a_classifier(exported, tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name].encode())
    folder = exported("bert")
    models = graph_in(folder), compress_weights(graph_in(folder), "int2_sym", group_size=32, effort="fast")
    (found,) = evaluate(folder, models[1], dataset=tmp_path / name, quick=True).outputs
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    before, after = (outputs_for(model, tokenizer(list(ROWS)).input_ids) for model in models)
    assert (found.items, found.top1_agreement) == (len(ROWS), np.mean(before.argmax(1) == after.argmax(1)))
    assert found.relative_error == pytest.approx(np.linalg.norm(after - before) / np.linalg.norm(before), rel=1e-3)


def test_each_row_is_one_item_for_a_translator(exported):
    folder = exported("t5")
    five, one = (evaluate(folder, folder, dataset=ROWS[:count], quick=True).predictions for count in (5, 1))
    assert five.tokens == 5 * one.tokens  # each gets an answer of its own


@pytest.mark.hub
@pytest.mark.slow
def test_a_sentiment_models_card_counts_its_sentences(exported, tmp_path):
    source = exported("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    words = ("wonderful", "dreadful", "moving", "tedious", "brilliant", "awful", "charming", "lifeless")
    rows = [
        f"The {part} is {word}." for word in words for part in ("film", "acting", "plot", "score", "ending", "cast")
    ]
    result = compress_checkpoint(source, tmp_path, "int4_asym", evaluate=True, eval_dataset=rows)
    assert "negligible: same top class 100% (48 of 48)" in (tmp_path / "README.md").read_text()
    assert (result.report.measurement.is_classifier, result.report.measurement.items) == (
        True,
        len(builtin_sentences().items),
    )


def test_a_chat_is_judged_on_its_answer_in_the_template(exported):
    folder = exported("qwen3")
    models = graph_in(folder), compress_weights(graph_in(folder), "int4_asym", effort="fast")
    chat = [{"role": "user", "content": ROWS[0]}, {"role": "assistant", "content": ROWS[1]}]
    found = evaluate(folder, models[1], dataset=[{"messages": chat}], quick=True).predictions
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    asked, ids = (tokenizer(tokenizer.apply_chat_template(each, tokenize=False)).input_ids for each in (chat[:1], chat))
    before, after = (softmax(outputs_for(model, [ids])[0, len(asked) - 1 : -1], -1) for model in models)
    assert found.tokens == len(ids) - len(asked)
    assert found.kl == pytest.approx(entropy(before, after, axis=-1).mean(), rel=1e-3)
