"""The precision of the KV cache is chosen by measuring, and is written into the model."""

import shutil

import pytest
from safetensors.torch import load_file, save_file

from wcompress import compress_checkpoint, evaluate
from wcompress.ir.files import read_model
from wcompress.ir.kv_cache import precision_of

from ..checkpoints import small_tokenizer
from ..sources.direct.decoders import write_decoder


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """By whether its keys have a few large biases, as Qwen2's have."""
    plain = write_decoder("unused window", tmp_path_factory.mktemp("plain"), initializer_range=0.12)
    small_tokenizer().save_pretrained(plain)
    biased = shutil.copytree(plain, tmp_path_factory.mktemp("biased"), dirs_exist_ok=True)
    tensors = load_file(plain / "model.safetensors")
    for name in tensors:
        if name.endswith("k_proj.bias"):
            tensors[name][15::16] = 300
    save_file(tensors, biased / "model.safetensors", {"format": "pt"})
    return {False: plain, True: biased}


def compressed(source, output, mode=None, **options):
    result = compress_checkpoint(source, output, mode, disable_convert_tokenizer=True, **options)
    return result.report.measurement, precision_of(read_model(output / "openvino_model.xml"))


@pytest.mark.parametrize(("is_biased", "expected"), [(False, "u8"), (True, "f16")])
@pytest.mark.parametrize("goal", [{"mode": "int8_asym", "effort": "balanced"}, {"max_kl": 0.2}, {"fit_memory": "2GB"}])
def test_8_bits_are_taken_where_they_cost_little(sources, tmp_path, is_biased, expected, goal):
    measured, precision = compressed(sources[is_biased], tmp_path, **goal)
    assert (measured.cache_precision, precision, measured.cache_kl > 0.02) == (expected, expected, is_biased)
    assert f"KL {measured.cache_kl:.2g}" in (tmp_path / "README.md").read_text()


def test_a_run_that_measures_nothing_keeps_f16_and_is_right_at_default_settings(sources, tmp_path):
    assert compressed(sources[True], tmp_path)[1] == "f16"
    assert evaluate(sources[True], tmp_path, samples=4, tokens=64).at_default_settings.kl < 0.05
