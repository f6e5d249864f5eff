"""The output splits and ends text as its source does. A child process sees to that, with no Torch."""

import io
import json
import re
import subprocess
import sys

import openvino_genai
import pytest
import sentencepiece
import tokenizers
import transformers as hf
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from wcompress import WcompressError, WcompressWarning, compress_checkpoint
from wcompress.data.tokens import builtin_passages
from wcompress.sources.tokenizer import process
from wcompress.sources.tokenizer.conversion import Findings, Order

from ..checkpoints import small_tokenizer
from ..cli.test_cli import contents
from .models import llama

pytestmark = pytest.mark.export

TEXTS = ["A short one.", "The quick brown fox jumps over the lazy dog, 12 times."]


def test_it_is_what_optimum_writes_and_no_process_needs_torch(tmp_path):
    from optimum.exporters.openvino.convert import export_tokenizer

    llama(tmp_path / "in")
    small_tokenizer().save_pretrained(tmp_path / "in")
    (tmp_path / "bare" / "torch").mkdir(parents=True)
    (tmp_path / "bare" / "torch" / "__init__.py").write_text("raise SystemExit('Torch was imported')")
    chat = [{"role": "user", "content": " ".join(TEXTS)}]
    (tmp_path / "chats.jsonl").write_text(json.dumps({"messages": chat}))
    program = (
        "import os, sys; from wcompress.cli.main import main; sys.path.insert(0, 'bare')\n"
        "os.environ['PYTHONPATH'] = os.pathsep.join(['bare', os.environ.get('PYTHONPATH', '')])\n"
        "main('compress in -o out --mode int4_asym --samples 2 --tokens 32 --quiet'.split())\n"
        "assert 'transformers' not in sys.modules\n"
        "sys.argv[1:] = 'evaluate out out --dataset chats.jsonl --samples 1 --tokens 8 --quiet'.split()\n"
        "sys.exit(main() or 'transformers' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr, "Calibrated on" in done.stdout) == (0, "", True)
    tokenizer = hf.AutoTokenizer.from_pretrained(tmp_path / "in")
    export_tokenizer(tokenizer, tmp_path / "theirs", task="text-generation-with-past")
    ours, theirs = contents(tmp_path / "out"), contents(tmp_path / "theirs")
    assert len(theirs) == 4
    for name, content in theirs.items():
        assert without_names(ours[name]) == without_names(content), name
    converted = openvino_genai.Tokenizer(tmp_path / "out")
    assert converted.encode(TEXTS).input_ids.data.tolist() == tokenizer(TEXTS, padding=True).input_ids
    assert converted.apply_chat_template(chat, True) == tokenizer.apply_chat_template(chat, tokenize=False)


def without_names(content):
    """A node's is numbered by how many its process has made."""
    return re.sub(rb'(?<=\w)_\d+(?=[",.:])', b"", content)


def test_a_sentencepiece_model_alone_is_enough(cli, tmp_path):
    llama(tmp_path / "in")
    settings = {"model_type": "bpe", "vocab_size": 500, "byte_fallback": True, "normalization_rule_name": "identity"}
    lines = (line for passage in builtin_passages("evaluation") for line in passage.splitlines())
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines, model_writer=(trained := io.BytesIO()), minloglevel=2, **settings
    )
    (tmp_path / "in/tokenizer.model").write_bytes(trained.getvalue())
    (tmp_path / "in/tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "LlamaTokenizer"}))
    assert cli("compress", tmp_path / "in", "-o", tmp_path / "out")[::2] == (0, [])
    converted = openvino_genai.Tokenizer(tmp_path / "out")
    ids = converted.encode(TEXTS[1], add_special_tokens=False).input_ids.data[0].tolist()
    assert ids == sentencepiece.SentencePieceProcessor(model_proto=trained.getvalue()).encode(TEXTS[1])
    assert converted.decode(ids) == TEXTS[1]


def test_a_tokenizer_that_does_not_convert_costs_only_a_warning(cli, tmp_path):
    llama(tmp_path / "in")
    small_tokenizer().save_pretrained(tmp_path / "in")
    (tmp_path / "in/tokenizer.json").write_text('{"model": ')
    status, _, (warning,) = cli("compress", tmp_path / "in", "-o", tmp_path / "out")
    assert status == 0
    assert "The output has no tokenizer IR, which OpenVINO GenAI needs: its tokenizer.json is damaged" in warning
    assert {"openvino_model.xml", "tokenizer.json"} <= contents(tmp_path / "out").keys()


def edit(file, **fields):
    file.write_text(json.dumps((json.loads(file.read_text()) if file.exists() else {}) | fields))


def in_genai(folder, text):
    return openvino_genai.Tokenizer(folder).encode(text, add_special_tokens=False).input_ids.data[0].tolist()


@pytest.fixture
def source(tmp_path):
    llama(tmp_path / "in")
    small_tokenizer().save_pretrained(tmp_path / "in")
    return tmp_path / "in"


def prepared(folder, rows=512, has_ir=False):
    """What the child does, here and in place."""
    order = Order(str(folder), rows, True, True, False, has_ir, wants_ir=True, trust_remote_code=False)
    process.prepare(order, findings := Findings())
    return findings


def test_a_byte_level_vocabulary_under_llamas_class_keeps_its_spaces(source, tmp_path):
    """As DeepSeek-R1-Distill-Llama is published."""
    edit(source / "tokenizer_config.json", tokenizer_class="LlamaTokenizerFast")
    output = compress_checkpoint(source, tmp_path / "out").output
    expected = tokenizers.Tokenizer.from_file(str(source / "tokenizer.json")).encode(TEXTS[1]).ids
    assert in_genai(output, TEXTS[1]) == expected
    assert hf.AutoTokenizer.from_pretrained(output).encode(TEXTS[1], add_special_tokens=False) == expected
    assert openvino_genai.Tokenizer(output).decode(expected) == TEXTS[1]


def test_a_lone_sentencepiece_model_merges_by_its_scores(tmp_path):
    """Llama's vocabulary lists runs of spaces early, and scores them last."""
    model = ModelProto()
    model.trainer_spec.model_type, model.trainer_spec.byte_fallback = model.trainer_spec.BPE, True
    model.normalizer_spec.name, model.normalizer_spec.remove_extra_whitespaces = "identity", False
    for piece, kind in [("<unk>", 2), ("<s>", 3), ("</s>", 3), *((f"<0x{n:02X}>", 6) for n in range(256))]:
        model.pieces.add(piece=piece, type=kind, score=0)
    for piece, score in (("__", -1e9), ("_a", -1), ("_", -2), ("a", -3)):
        model.pieces.add(piece=piece.replace("_", "\N{LOWER ONE EIGHTH BLOCK}"), score=score)
    (tmp_path / "tokenizer.model").write_bytes(model.SerializeToString())
    edit(tmp_path / "tokenizer_config.json", tokenizer_class="LlamaTokenizer", bos_token="<s>", eos_token="</s>")
    assert prepared(tmp_path).refusal is None
    original = sentencepiece.SentencePieceProcessor(model_proto=model.SerializeToString())
    assert in_genai(tmp_path, "a\n    a  a") == original.encode("a\n    a  a")


def test_an_ir_of_another_tokenizer_is_made_anew(source):
    prepared(source)
    newer = small_tokenizer()
    newer.add_tokens(["<lookup>"])
    newer.save_pretrained(source)
    assert "made anew" in prepared(source, rows=600, has_ir=True).notes[0]
    assert in_genai(source, "<lookup>") == [len(newer) - 1]


def test_a_mismatch_that_cannot_be_mended_is_refused(source, monkeypatch):
    convert, other = process.ir.convert, small_tokenizer()
    other.add_tokens(["capital"])
    monkeypatch.setattr(process.ir, "convert", lambda _, *arguments: convert(other, *arguments))
    assert "converted tokenizer splits 'What is the capital of France?' otherwise" in prepared(source).refusal


@pytest.mark.parametrize(
    ("is_special", "template", "fits"), [(False, "", False), (True, "<lookup>", False), (True, "", True)]
)
def test_a_token_needs_a_row_if_text_or_the_template_gives_it(source, is_special, template, fits):
    tokenizer = small_tokenizer()
    tokenizer.add_tokens(["<lookup>"], special_tokens=is_special)
    tokenizer.chat_template += template
    tokenizer.save_pretrained(source)
    refusal = prepared(source, rows=len(tokenizer) - 1).refusal
    assert refusal is None if fits else "rows, and none for the tokens '<lookup>'" in refusal


def test_a_tokenizer_that_does_not_fit_ends_the_run(source, tmp_path):
    tokenizer = small_tokenizer()
    tokenizer.add_tokens([f"word{number}" for number in range(100)])
    tokenizer.save_pretrained(source)
    with pytest.raises(WcompressError, match="The tokenizer does not fit the model"):
        compress_checkpoint(source, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("stated", [{"eos_token_id": 0}, {"eos_token_id": [0]}, {}])
def test_the_end_of_a_turn_stops_generation(source, stated):
    edit(source / "config.json", eos_token_id=0)
    edit(source / "tokenizer_config.json", eos_token="<pad>")
    (source / "generation_config.json").write_text(json.dumps(stated))
    assert "Generation also stops at </s>" in prepared(source).notes[0]
    assert openvino_genai.GenerationConfig(str(source / "generation_config.json")).stop_token_ids == {0, 2}


def test_a_template_that_genai_cannot_render_is_named(source, tmp_path):
    (source / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content | wordwrap(70) }}{% endfor %}")
    with pytest.warns(WcompressWarning, match="GenAI cannot render the model's chat template"):
        compress_checkpoint(source, tmp_path / "out")
