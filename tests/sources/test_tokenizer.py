"""The tokenizer's IR, which a child process makes with no Torch."""

import io
import json
import re
import subprocess
import sys

import openvino_genai
import pytest
import sentencepiece
import transformers as hf

from wcompress.data.tokens import builtin_passages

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
