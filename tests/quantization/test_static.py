"""Static int8, as the runtime runs it at its default settings."""

import os
import re
import subprocess
import sys

import nncf
import numpy as np
import openvino as ov
import pytest

import wcompress
from wcompress import IgnoredScope, WcompressError, compress_checkpoint, quantize
from wcompress.algorithms.integer_weights import MOST_PAIR
from wcompress.data.media import made_up_images
from wcompress.frameworks.openvino.fake_quantize import run_in_floats

from ..graphs import CORE, constants, fingerprint, relative_error, stack
from ..static_graphs import factors, feed_forward, pictures, residual_network, tokens

NETWORKS = {"convolutions": (residual_network, pictures), "products": (feed_forward, tokens)}
F32 = {"INFERENCE_PRECISION_HINT": "f32"}


def outputs(model, items, settings=F32):
    compiled = CORE.compile_model(model, "CPU", settings)
    return np.concatenate([compiled(item)[0] for item in items])


def quantized(model, data, **options):
    reports = []
    return quantize(model, data, on_report=reports.append, **options), reports[0]


def static_weights(report):
    return {weight.name for weight in report.weights if "static" in weight.methods}


@pytest.mark.runtime
@pytest.mark.parametrize("effort", ["fast", None, "best"])
@pytest.mark.parametrize("kind", NETWORKS)
def test_the_result_is_near_the_original_and_multiplies_in_integers(kind, effort, tmp_path):
    build, data = NETWORKS[kind]
    original, unseen = build(), data(8, seed=500)
    before = fingerprint(original)
    model, report = quantized(original, data(32), effort=effort)
    assert fingerprint(original) == before
    ov.save_model(model, tmp_path / "model.xml")
    saved = CORE.read_model(tmp_path / "model.xml")
    assert saved.output().get_names() == original.output().get_names()
    error = relative_error(outputs(saved, unseen, {}), outputs(original, unseen))
    assert error < 0.04
    assert len(static_weights(report)) >= len(report.weights) - 2
    assert any(
        note.startswith(f"{len(static_weights(report))} of {len(report.weights)} layers") for note in report.notes
    )


def test_it_is_nearer_than_nncfs_where_channels_differ():
    original, data, unseen = feed_forward(), tokens(32), tokens(8, seed=500)
    options = {"model_type": nncf.ModelType.TRANSFORMER, "preset": nncf.QuantizationPreset.MIXED, "subset_size": 32}
    peer = nncf.quantize(original.clone(), nncf.Dataset(data), **options)
    ours = wcompress.quantize(original, nncf.Dataset(data), target_device=nncf.TargetDevice.CPU, **options)
    errors = [relative_error(outputs(each, unseen), outputs(original, unseen)) for each in (ours, peer)]
    assert errors[0] < 0.7 * errors[1]


def test_the_check_sees_a_layer_that_only_has_integer_weights():
    model = wcompress.compress_weights(residual_network(), "int8_sym")
    layers = ["a/layer", "head/layer"]
    assert list(run_in_floats(model, CORE.compile_model(model, "CPU"), layers)) == layers


def test_the_check_finds_a_layer_whose_kernel_takes_the_name_of_the_next_factor():
    _, report = quantized(factors(), pictures(16))
    count = len(static_weights(report))
    assert count >= 3
    assert any(note.startswith(f"{count} of ") for note in report.notes)


def test_the_shortcuts_of_a_residual_network_are_in_8_bits_too():
    nodes = {node.get_friendly_name(): node for node in quantized(residual_network(), pictures(16))[0].get_ops()}
    assert nodes["a/input/restore"].input_value(0).get_node().get_type_name() == "MaxPool"
    assert nodes["projection/output"].get_type_name() == "FakeQuantize"


@pytest.mark.parametrize("kind", NETWORKS)
def test_no_product_saturates_without_vnni(kind, tmp_path):
    build, data = NETWORKS[kind]
    model, report = quantized(build(), data(16))
    for name in static_weights(report) - {"depthwise"}:
        codes = constants(model)[name].data.astype(int)
        codes = codes.T if name == "down" else codes
        pairs = 2 * codes if codes.shape[1] % 2 else codes[:, 0::2] + codes[:, 1::2]
        assert 100 < np.abs(pairs).max() <= MOST_PAIR
    loud = 5 * data(1, seed=9)[0]
    ov.save_model(model, tmp_path / "model.xml", compress_to_fp16=False)
    np.save(tmp_path / "in.npy", loud)
    script = "import sys; sys.modules['openvino_telemetry'] = None; import openvino, numpy;"
    script += f"model = openvino.compile_model('model.xml', 'CPU', {F32});"
    script += "numpy.save('out.npy', model(numpy.load('in.npy'))[0])"
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, check=True
    )
    assert relative_error(np.load(tmp_path / "out.npy"), outputs(model, [loud])) < 0.005


def test_a_kl_limit_leaves_the_layers_that_matter_in_floats():
    data = pictures(64)
    _, free = quantized(residual_network(), data, max_kl=1)
    _, strict = quantized(residual_network(), data, max_kl=0.6 * free.check.kl)
    assert strict.check.kl <= 0.6 * free.check.kl
    assert set() < static_weights(strict) < static_weights(free)
    assert {each.name for each in strict.weights if each.mode == "none"} == static_weights(free) - static_weights(
        strict
    )
    with pytest.raises(WcompressError, match="cannot be met with any layer's input in 8 bits"):
        quantize(residual_network(), data, max_kl=1e-12)


def test_an_ignored_layer_keeps_its_weights_and_its_input():
    model, report = quantized(
        residual_network(), pictures(16), ignored_scope=IgnoredScope(names=["a/layer", "c/layer"])
    )
    assert {weight.name for weight in report.weights if weight.mode == "none"} == {"a", "c"}
    unseen = pictures(4, seed=500)
    assert relative_error(outputs(model, unseen), outputs(residual_network(), unseen)) < 0.04


def test_what_it_cannot_do_is_refused_and_nothing_changes(exported, tmp_path):
    for model, options, message in (
        (residual_network(), {}, "needs a `dataset`"),
        (residual_network(), {"dataset": pictures(2), "mode": "int4_asym"}, "every layer of this model is int8"),
        (stack(), {"target_size": "1MB"}, "`target_size` cannot go with it"),
        (residual_network(), {"dataset": pictures(2), "quant_mode": "f8e4m3"}, "Valid values: int8"),
        (quantize(residual_network(), pictures(16), effort="fast"), {"dataset": pictures(2)}, "quantized already"),
    ):
        before = fingerprint(model)
        with pytest.raises(WcompressError, match=message):
            wcompress.compress_weights(model, **{"quant_mode": "int8", **options})
        assert fingerprint(model) == before
    with pytest.raises(WcompressError, match="this is a decoder"):
        compress_checkpoint(exported("qwen3"), tmp_path / "out", quant_mode="int8")


def test_the_command_writes_a_folder_that_optimum_loads_and_meets_a_drop(exported, tmp_path, cli_json):
    import optimum.intel as optimum
    import transformers

    original = optimum.OVModelForImageClassification.from_pretrained(exported("vit"), ov_config=F32)
    processor, images = transformers.AutoImageProcessor.from_pretrained(exported("vit")), list(made_up_images(60))
    pixels = processor(images=images, return_tensors="np")["pixel_values"]
    expected = original(pixel_values=pixels).logits
    for index, image in enumerate(images):
        folder = tmp_path / ("seen" if index < 20 else f"scored/{expected[index].argmax()}")
        folder.mkdir(parents=True, exist_ok=True)
        image.save(folder / f"{index}.png")
    data = ["--dataset", tmp_path / "seen", "--eval-dataset", tmp_path / "scored", "--max-drop", "30%"]
    result = cli_json("compress", exported("vit"), "-o", tmp_path / "out", "--quant-mode", "int8", *data)
    assert result["evaluation"]["scores"][0]["compressed"] > 0.85
    assert "--quant-mode int8" in (tmp_path / "out" / "README.md").read_text(encoding="utf-8")
    loaded = optimum.OVModelForImageClassification.from_pretrained(tmp_path / "out")
    assert sum(node.get_type_name() == "FakeQuantize" for node in loaded.model.get_ops()) == 10
    assert relative_error(loaded(pixel_values=pixels).logits, expected) < 0.05


@pytest.mark.parametrize("mode", [None, "int4_asym"])
@pytest.mark.first_case
@pytest.mark.filterwarnings("ignore:The dataset")
def test_only_the_encoder_of_a_translator_is_static(exported, tmp_path, mode):
    report = compress_checkpoint(exported("t5"), tmp_path / "out", mode, quant_mode="int8").report
    assert {name.partition(":")[0] for name in static_weights(report)} == {"encoder"}
    assert {each.mode for each in report.weights if each.name.startswith("decoder") and each.role == "linear"} == {
        mode or "int8_asym"
    }
    assert report.measurement.kl < 0.05


@pytest.mark.parametrize("mode", ["int4_asym", None])
@pytest.mark.first_case
@pytest.mark.filterwarnings("ignore::wcompress.WcompressWarning")
def test_only_the_vision_part_of_a_vision_language_model_is_static(exported, tmp_path, mode):
    import optimum.intel as optimum
    import transformers

    images = list(made_up_images(9))
    (tmp_path / "photos").mkdir()
    for index, image in enumerate(images[1:]):
        image.save(tmp_path / "photos" / f"{index}.png")
    options = {"quant_mode": "int8", "dataset": tmp_path / "photos"}
    report = compress_checkpoint(exported("llava"), tmp_path / "out", mode, **options).report
    assert {name.partition(":")[0] for name in static_weights(report)} == {"vision_embeddings"}
    language = (each for each in report.weights if each.name.startswith("language") and each.role == "linear")
    assert {each.mode for each in language if each.count > 100} == {mode or "int8_asym"}
    pixels = transformers.AutoImageProcessor.from_pretrained(exported("llava"))(images[0], return_tensors="pt")
    models = (optimum.OVModelForVisualCausalLM.from_pretrained(each) for each in (tmp_path / "out", exported("llava")))
    error = relative_error(*(np.asarray(each.get_vision_embeddings(pixels["pixel_values"])) for each in models))
    (said,) = re.findall(r"off by ([\d.]+)%", " ".join(report.notes))
    assert (error < 0.05, float(said) / 100) == (True, pytest.approx(error, rel=0.5))
    with pytest.raises(WcompressError, match="`max_kl` does not measure"):
        compress_checkpoint(exported("llava"), tmp_path / "other", max_kl=0.1, **options)


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The dataset")
def test_whispers_encoder_is_static(exported, tmp_path):
    import soundfile

    (tmp_path / "clips").mkdir()
    for index in range(8):
        times = np.arange(32000) / 16000
        soundfile.write(tmp_path / "clips" / f"{index}.wav", np.sin(900 * (1 + index) * times**1.5) / 4, 16000)
    source = exported("openai/whisper-tiny")
    report = compress_checkpoint(source, tmp_path / "out", quant_mode="int8", dataset=tmp_path / "clips").report
    assert {name.partition(":")[0] for name in static_weights(report)} == {"encoder"}
    assert (report.measurement.kl < 0.1, "26 of 26 layers multiply" in " ".join(report.notes)) == (True, True)
