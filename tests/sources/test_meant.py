"""What is read is what the user meant: stale, changing and damaged sources give the right model or are refused."""

import json
import os
import shutil

import numpy as np
import openvino as ov
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

from wcompress import WcompressError, compress_checkpoint

from ..graphs import stack
from .checkpoint.test_gguf import write_llama
from .models import ADAPTED, IDS, error_of, llama, lora

pytestmark = pytest.mark.export


@pytest.fixture
def source(tmp_path):
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def made_old(*files):
    for file in files:
        os.utime(file, (1e9, 1e9))


def rewrite(file, change):
    save_file({name: values.clone() for name, values in change(load_file(file)).items()}, file, {"format": "pt"})


def refusal(source, out, **options):
    with pytest.raises(WcompressError) as raised:
        compress_checkpoint(source, out, **options)
    assert not out.exists()
    return str(raised.value)


def test_an_older_export_does_not_win_over_a_checkpoint(source, out, tmp_path):
    old = llama(tmp_path / "old", seed=1)
    model = llama(source)
    for file in compress_checkpoint(tmp_path / "old", tmp_path / "ir", weight_format="fp16").output.glob(
        "openvino_model.*"
    ):
        made_old(shutil.copy(file, source))
    assert "model.safetensors beside it is newer" in refusal(source, out)
    assert error_of(compress_checkpoint(source, out, exporter="direct").output, model) < 0.02
    assert error_of(compress_checkpoint(source / "openvino_model.xml", out, force=True).output, old) < 0.02


def test_an_older_file_does_not_win_over_shards(source, out, tmp_path):
    llama(tmp_path / "old", seed=1)
    llama(source, max_shard_size=400_000)
    made_old(shutil.copy(tmp_path / "old/model.safetensors", source))
    assert "model.safetensors would be read, but model-0000" in refusal(source, out)


@pytest.mark.parametrize("is_a_copy", [True, False])
def test_newer_weights_in_torchs_format_must_be_the_same(source, out, tmp_path, is_a_copy):
    model = llama(source)
    made_old(source / "model.safetensors")
    torch.save((model if is_a_copy else llama(tmp_path / "new", seed=1)).state_dict(), source / "pytorch_model.bin")
    if is_a_copy:
        assert error_of(compress_checkpoint(source, out).output, model) < 0.02
    else:
        assert "pytorch_model.bin beside it is newer" in refusal(source, out)


@pytest.mark.parametrize("changed", ["in/model.safetensors", "in/config.json", "lora/adapter_model.safetensors"])
def test_a_source_that_is_saved_again_during_a_run_is_refused(source, out, tmp_path, changed):
    adapter = lora(tmp_path / "lora", source, llama(source))
    made_old(tmp_path / changed)

    def dataset():
        with (tmp_path / changed).open("r+b") as file:
            file.write((tmp_path / changed).read_bytes())
        yield from [{"input_ids": IDS + start} for start in range(4)]

    said = refusal(adapter, out, mode="int4_asym", dataset=dataset())
    assert f"{tmp_path / changed} changed while it was being read" in said
    assert not list(tmp_path.glob(".out*"))  # nothing that was made from it is resumed


@pytest.mark.parametrize(("layers", "fits"), [(None, False), ([0], True)])
def test_an_adapter_must_cover_the_layers_that_it_names(source, out, tmp_path, layers, fits):
    model = llama(source, layers=2)
    config = lora(tmp_path / "lora", source, model) / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"layers_to_transform": layers}))
    if fits:
        assert error_of(compress_checkpoint(config.parent, out).output, model) < 0.02
    else:
        assert f"nothing for 1 of them, such as {ADAPTED.replace('0', '1')}" in refusal(config.parent, out)


@pytest.mark.parametrize("options", [{}, {"weight_format": "fp16"}], ids=["int8", "fp16"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_norm_that_is_not_finite_is_named(source, out, options, value):
    llama(source)
    rewrite(source / "model.safetensors", lambda old: old | {"model.norm.weight": torch.full([128], value)})
    assert f"model.norm.weight in {source / 'model.safetensors'} holds {value}" in refusal(source, out, **options)


def test_nan_in_a_weight_that_stays_float_is_named(source, out):
    llama(source)
    rewrite(source / "model.safetensors", lambda old: old | {"lm_head.weight": old["lm_head.weight"] * np.nan})
    assert "lm_head.weight" in refusal(source, out, weight_format="fp32")
    assert "lm_head.weight" in refusal(source, out, mode="int4_asym", backup_mode="none", effort="fast")


@pytest.mark.parametrize("name", ["model.safetensors", "model.gguf", "openvino_model.bin"])
@pytest.mark.parametrize("kept", [0.5, 0.9])
def test_a_download_that_ends_in_zeros_is_named(source, out, name, kept):
    source.mkdir()
    if name == "model.gguf":
        write_llama(source / name)
    elif name == "model.safetensors":
        llama(source)
    else:
        ov.save_model(stack(), source / "openvino_model.xml")
    whole = (source / name).read_bytes()
    (source / name).write_bytes(whole[: int(kept * len(whole))].ljust(len(whole), b"\0"))
    said = refusal(source, out)
    assert (name in said, "only zeros" in said) == (True, True), said


@pytest.mark.parametrize("exporter", ["direct", "optimum"])
@pytest.mark.parametrize("prefix", ["_orig_mod.", "module."])
def test_a_training_wrappers_prefix_is_read_through(exports_here, source, out, prefix, exporter):
    model = llama(source)
    rewrite(source / "model.safetensors", lambda old: {prefix + name: values for name, values in old.items()})
    if exporter == "optimum" and hf.__version__.startswith("4."):
        assert "a training wrapper's prefix" in refusal(source, out, exporter=exporter)
    else:
        assert error_of(compress_checkpoint(source, out, exporter=exporter).output, model) < 0.02


@pytest.mark.parametrize("exporter", ["direct", "optimum"])
def test_a_variant_is_read_if_it_is_named_or_alone(exports_here, source, out, tmp_path, exporter):
    half = llama(source, seed=1, dtype=torch.float16, variant="fp16")
    assert error_of(compress_checkpoint(source, out, exporter=exporter).output, half) < 0.02
    llama(tmp_path / "plain")
    shutil.copy(tmp_path / "plain/model.safetensors", source)
    assert error_of(compress_checkpoint(source, out, exporter=exporter, variant="fp16", force=True).output, half) < 0.02


def test_a_variant_that_is_absent_or_unclear_is_refused(source, out):
    llama(source, variant="fp16")
    assert "no weights in the `variant` bf16. It has: fp16" in refusal(source, out, variant="bf16")
    shutil.copy(source / "model.fp16.safetensors", source / "model.ema.safetensors")
    assert "only in variants (ema, fp16)" in refusal(source, out)
