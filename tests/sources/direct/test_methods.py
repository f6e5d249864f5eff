"""Every effort works on every family, with no Torch."""

import os
import subprocess
import sys
import warnings

import numpy as np
import openvino as ov
import openvino_genai as genai
import pytest
from scipy.special import log_softmax

from wcompress import compress_checkpoint
from wcompress.data.tokens import Tokenizer, builtin_passages
from wcompress.ir.files import folder_files
from wcompress.runtime.language import LanguageModel, language_roles
from wcompress.sources.open import open_files
from wcompress.sources.request import SourceRequest

from .configs import NEWER
from .decoders import EXACT, write_decoder
from .seeing import SEEING, byte_tokenizer, write_photos

INT4 = {"mode": "int4_asym", "group_size": 32}
TEXT_ONLY = [name for name in NEWER if name not in SEEING]


def families(*usual):
    return [pytest.param(name, marks=[pytest.mark.slow] * (name not in usual)) for name in (*SEEING, *TEXT_ONLY)]


@pytest.fixture
def source(seeing, tmp_path, name):
    if name in SEEING:
        return seeing(name)
    byte_tokenizer().save_pretrained(write_decoder(name, tmp_path / "in", noise=0.05))
    return tmp_path / "in"


def log_chances(parts, ids):
    return log_softmax(LanguageModel(parts, language_roles(parts)).step(ids).astype(float), -1)


@pytest.mark.parametrize("name", families("qwen3_5_moe"))
def test_the_default_and_best_leave_less_error_than_fast(source, tmp_path):
    text = Tokenizer(source).encode(" ".join(builtin_passages("evaluation")))
    ids, errors = np.reshape(text[: len(text) // 64 * 64], (-1, 64)), {}
    with open_files(SourceRequest(str(source))) as opened:
        wanted = log_chances(opened.files.read(), ids)
    for effort in ("fast", None, "best"):
        output = tmp_path / str(effort)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*saw too few tokens")
            result = compress_checkpoint(source, output, **INT4, effort=effort, disable_convert_tokenizer=True)
        assert "No gradients" not in str(result)
        errors[effort] = (np.exp(wanted) * (wanted - log_chances(folder_files(output).read(), ids))).sum(-1).mean()
    assert max(errors[None], errors["best"]) < errors["fast"]


@pytest.mark.parametrize("name", families("qwen3_vl", "gemma4"))
@pytest.mark.first_case
def test_the_plain_install_calibrates_it_and_gives_a_verdict_and_genai_runs_it(source, tmp_path, name):
    hidden = "torch", "torchvision", "optimum", "scipy", "nncf"
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({hidden}))")
    pictures = ["--dataset", write_photos(tmp_path / "photos", 8)] if name in SEEING else []
    command = [sys.executable, "-m", "wcompress", "compress", source, "-o", tmp_path / "out", "--mode", "int4_asym"]
    paths = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    run = {"env": os.environ | {"PYTHONPATH": paths}, "capture_output": True, "text": True}
    done = subprocess.run([*command, "--group-size", "32", *pictures], **run, check=False)
    assert done.returncode == 0, done.stderr
    assert "warning" not in done.stderr
    assert "The loss is" in done.stdout
    assert ("pictures of" in " ".join(done.stdout.split())) == (name in SEEING)
    if name in SEEING:
        pipeline, more = (
            genai.VLMPipeline(tmp_path / "out", "CPU"),
            {"images": [ov.Tensor(np.zeros((64, 64, 3), "u1"))]},
        )
    else:
        pipeline, more = genai.LLMPipeline(tmp_path / "out", "CPU"), {}
    answer = pipeline.generate("Hello" if more else ["Hello"], **more, max_new_tokens=5, ignore_eos=True)
    assert answer.perf_metrics.get_num_generated_tokens() == 5


def test_a_models_own_draft_gets_the_mode_and_the_head_that_it_expects(seeing, tmp_path):
    output = tmp_path / "out"
    weights = compress_checkpoint(seeing("qwen3_5"), output, **INT4, all_layers=True, effort="balanced").report.weights
    assert {weight.mode for weight in weights if weight.name.startswith("mtp:") and "_proj" in weight.name} == {
        "int4_asym"
    }
    (head,) = (weight for weight in weights if "lm_head" in weight.name)
    assert "balance" not in head.methods
    assert any("balance" in weight.methods for weight in weights)

    settings = {"max_new_tokens": 12, "ignore_eos": True}
    draft, scheduler = genai.draft_model(output, "CPU", **EXACT), genai.SchedulerConfig()  # with no prefix caching
    drafting = genai.VLMPipeline(output, "CPU", draft_model=draft, scheduler_config=scheduler, **EXACT)
    alone = genai.VLMPipeline(output, "CPU", **EXACT).generate("Hello", **settings)
    assert drafting.generate("Hello", **settings, num_assistant_tokens=2).texts == alone.texts
