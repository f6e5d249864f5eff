"""Datasets as people really save them."""

import json
from itertools import cycle

import datasets
import numpy as np
import pytest
from PIL import Image

from wcompress import WcompressError
from wcompress.data import records, tokens
from wcompress.data.dataset import open_dataset
from wcompress.data.media import read_image
from wcompress.data.tokens import Tokenizer, builtin_passages, spread_windows, token_pool

from .checkpoints import small_tokenizer

TEXTS = ["One, with a comma.", 'Two "quoted"; déjà vu.']
QUOTED = ['"One, with a comma."', '"Two ""quoted""; déjà vu."']


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    small_tokenizer().save_pretrained(folder)
    return Tokenizer.in_folder(folder)


def read(tmp_path, name, content, field=None):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [record for record in open_dataset(tmp_path / name, field).items if record]


@pytest.mark.parametrize("retype", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", "".join(json.dumps({"id": "7", "text": text}) + "\n\n" for text in TEXTS)),
        ("a.JSONL", "\n".join(json.dumps({" Text": text}, ensure_ascii=False) for text in TEXTS)),
        ("a.ndjson", "\n".join(json.dumps({"review": text}) for text in TEXTS)),
        ("a.json", "\n".join(map(json.dumps, TEXTS))),
        ("a.json", json.dumps([{"text": text} for text in TEXTS], indent=2)),
        ("a.jsonl", json.dumps([{"text": text} for text in TEXTS], indent=2)),
        ("a.csv", f"id,text\n1,{QUOTED[0]}\n\n,\n2,{QUOTED[1]}\n"),
        ("a.csv", f"sep=;\nReviews of May\n\nID; TEXT ;\n1;{TEXTS[0]};\n2; {QUOTED[1]};"),
        ("a.tsv", f"text\tlabel\n{TEXTS[0]}\t1\n{TEXTS[1]}\t0"),
        ("a.CSV", f'"Text"\n{TEXTS[0]}\n{QUOTED[1]}\n'),
    ],
)
def test_every_form_gives_the_same_texts(tmp_path, name, content, retype):
    assert read(tmp_path, name, retype(content)) == TEXTS


def test_a_named_field(tmp_path):
    assert read(tmp_path, "a.csv", "text,Long Answer\nq,a", "long_answer") == ["a"]
    assert read(tmp_path, "a.jsonl", '{"text": "q", "answer": "a"}', "Answer") == ["a"]


@pytest.mark.parametrize(
    "line",
    [
        {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]},
        {"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]},
        [{"Role": "User", "content": [{"type": "text", "text": "Hi"}]}, {"role": "assistant", "content": "Hello"}],
    ],
)
def test_chats_go_through_the_models_template(tmp_path, tokenizer, line):
    pool = token_pool(read(tmp_path, "a.jsonl", json.dumps(line)), tokenizer)
    assert pool.tolist() == tokenizer.encode("<s>user\nHi</s><s>assistant\nHello</s>")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a"}\n{"text": ', "line 2, is not valid JSON"),
        ("a.jsonl", '{"question": "a", "answer": "b"}', "It has: question, answer. Name one with --text-field"),
        ("a.jsonl", '{"text": 5}', "line 1, holds 5 where text"),
        ("a.jsonl", '{"messages": [{"content": "a"}]}', "no role"),
        ("a.jsonl", "[" * 100_000, "nested too deeply"),
        ("a.csv", "id;review\n1;good", "It has: id, review"),
        ("a.csv", "id,text\n1,one, two", "line 2: 3 cells under 2 columns"),
        ("a.csv", 'id,text\n1,"never closed\n2,b', "unexpected end of data"),
        ("a.csv", "text,Text\na,b", "2 columns named 'text'"),
        ("a.csv", "", "no rows"),
        ("a.txt", "déjà".encode("cp1252"), "not UTF-8"),
        ("a.txt", "plain".encode("utf-16-le"), "not UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_names_the_place_and_the_cause(tmp_path, name, content, message):
    with pytest.raises(WcompressError, match=message):
        read(tmp_path, name, content)


def test_a_line_past_the_limit_is_refused(tmp_path):
    with pytest.raises(WcompressError, match="line 1, is longer than the limit"):
        read(tmp_path, "a.jsonl", "x" * (records.MAX_RECORD + 1))


def test_a_long_text_gives_the_tokens_of_the_whole(tmp_path, tokenizer):
    text = " \n \n ".join(builtin_passages("calibration") * 40)
    pieces = read(tmp_path, "a.txt", text.replace("\n", "\r\n"))
    assert len(pieces) > 3
    assert token_pool(pieces, tokenizer).tolist() == tokenizer.encode(text)


def test_reading_stops_at_the_pools_limit(tokenizer, monkeypatch):
    monkeypatch.setattr(tokens, "POOL_TOKENS", 5000)
    assert len(token_pool(cycle(TEXTS), tokenizer)) == 5000


def test_windows_are_spread_and_never_overlap():
    assert spread_windows(np.arange(10), 2, 3).tolist() == [[0, 1, 2], [7, 8, 9]]
    assert spread_windows(np.arange(7), 5, 3).tolist() == [[0, 1, 2], [4, 5, 6]]
    assert spread_windows(np.arange(2), 5, 3).tolist() == [[0, 1]]


def test_folders(tmp_path):
    (tmp_path / "cats").mkdir()
    with pytest.raises(WcompressError, match="holds no text, image or audio"):
        open_dataset(tmp_path)
    (tmp_path / "notes.txt").write_text("hello")
    assert open_dataset(tmp_path).kind == "text"
    Image.new("LA", (4, 6)).save(tmp_path / "cats" / "A.PNG")
    (tmp_path / "cats" / "._A.PNG").write_text("macOS litter")
    data = open_dataset(tmp_path)
    assert (data.kind, [np.asarray(read_image(path)).shape for path in data.items]) == ("images", [(6, 4, 3)])
    with pytest.raises(WcompressError, match="Cannot read the image"):
        read_image(tmp_path / "notes.txt")


def test_a_hugging_face_name_with_config_and_split(monkeypatch):
    def load(name, config, streaming):
        if (name, config, streaming) != ("someone/texts", "en", True):
            raise FileNotFoundError("no such dataset")
        return {"test": datasets.Dataset.from_dict({"text": TEXTS}).to_iterable_dataset()}

    monkeypatch.setattr(datasets, "load_dataset", load)
    assert list(open_dataset("someone/texts:en").items) == list(open_dataset("someone/texts:en:test").items) == TEXTS
    for name, message in (("someone/texts:en:train", "no split 'train'. It has: test"), ("other", "no such dataset")):
        with pytest.raises(WcompressError, match=message):
            list(open_dataset(name).items)


def test_the_built_in_texts_share_nothing():
    assert not set(builtin_passages("calibration")) & set(builtin_passages("evaluation"))
