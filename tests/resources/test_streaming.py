"""Models that need not fit in memory: no float copy is made, and the output is written as it is solved."""

import json
import shutil
import sys
import warnings
from types import SimpleNamespace

import msgspec
import numpy as np
import openvino as ov
import openvino.opset13 as op
import optimum.intel as optimum
import pytest
import torch
import transformers as hf

from wcompress import WcompressError, compress_weights
from wcompress.algorithms.layer import peak_of
from wcompress.bench import large
from wcompress.bench.checkpoint import write_random_checkpoint
from wcompress.frameworks.openvino.target import GraphTarget
from wcompress.ir.files import folder_files
from wcompress.quantization.calibration import inputs
from wcompress.quantization.solving import rounding
from wcompress.resources import memory as needs
from wcompress.resources import spill
from wcompress.runtime.feeds import token_feeds
from wcompress.sources.export import mapped
from wcompress.sources.export import process as export

from ..checkpoints import TEXT, small_tokenizer
from ..cli.test_cli import contents, fails
from ..graphs import CORE, fingerprint, gaussian, linear, parameter, relative_error, run, stack, weight
from ..systems import slowly
from .folders import BEST, model_files, saved


def checkpoint(folder, kind, dtype=torch.bfloat16, **more):
    write_random_checkpoint(hf.AutoConfig.for_model(kind, **TEXT | more), folder, dtype, shard_bytes=300_000)
    return folder


def logits(model):
    return run(model, token_feeds(model, np.arange(10, 50)[None]))[0]


def test_a_random_checkpoint_loads_whole(tmp_path):
    folder = checkpoint(tmp_path / "checkpoint", "mixtral", num_local_experts=4, tie_word_embeddings=True)
    model, found = hf.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(found.values())
    assert len(list(folder.glob("*.safetensors"))) > 3
    assert "experts.3.w2" in (folder / "model.safetensors.index.json").read_text()
    assert model.lm_head.weight.float().std().item() == pytest.approx(0.02, rel=0.05)


@pytest.mark.parametrize(
    ("kind", "dtype", "stays_mapped"),
    [
        ("mixtral", torch.bfloat16, True),  # stacked, joined and split again
        slowly("mixtral", torch.float32, True),
        slowly("granitemoe", torch.float16, True),  # stored as a stack, and picked from
        slowly("gpt_oss", torch.bfloat16, False),  # transposed, which takes its values
    ],
)
@pytest.mark.first_case
def test_an_export_leaves_experts_in_the_checkpoint_and_computes_the_same(tmp_path, kind, dtype, stays_mapped):
    source = checkpoint(tmp_path / "checkpoint", kind, dtype, num_local_experts=4, num_experts_per_tok=2)
    with warnings.catch_warnings(action="ignore"):
        for name in ("plain", "linked"):
            export.model(str(source), str(tmp_path / name), "auto", False, links=name == "linked")
    plain, linked = (folder_files(tmp_path / name, linked=name == "linked").read()[""] for name in ("plain", "linked"))
    assert ((tmp_path / "linked" / "openvino_model.bin").stat().st_size < 20_000) == stays_mapped
    np.testing.assert_allclose(logits(linked), logits(plain), atol=1e-5)
    roles = [[(s.role, s.shape, s.axes) for s in GraphTarget({"": model}).weights] for model in (plain, linked)]
    assert roles[0] == roles[1]
    for model in (plain, linked):
        compress_weights(model, "int4_asym", group_size=32)
    assert relative_error(logits(linked), logits(plain)) < 0.02


def test_a_sharded_checkpoint_becomes_a_model_that_generates_with_no_float_copy(cli_json, tmp_path, monkeypatch):
    source = checkpoint(tmp_path / "checkpoint", "llama", hidden_size=512, intermediate_size=2048, head_dim=128)
    small_tokenizer().save_pretrained(source)
    before, sizes, serialize = contents(source), [], ov.serialize

    def measured(*arguments):
        sizes.append(sum(map(len, contents(tmp_path / "work").values())))
        serialize(*arguments)

    monkeypatch.setattr(ov, "serialize", measured)
    result = cli_json(
        "compress", source, "-o", tmp_path / "out", "--mode", "int4_asym", "--work-dir", tmp_path / "work"
    )
    assert sizes[0] < 1.25 * result["file_bytes"] < sum(map(len, before.values())) / 2  # the output is part of it
    assert (contents(source), contents(tmp_path / "work")) == (before, {})
    ids = torch.arange(10, 50)[None]
    model = optimum.OVModelForCausalLM.from_pretrained(tmp_path / "out")
    expected = hf.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)(ids).logits.detach()
    assert relative_error(model(ids, torch.ones_like(ids)).logits.numpy(), expected.numpy()) < 0.3
    assert model.generate(ids, min_new_tokens=5, max_new_tokens=5).shape == (1, 45)
    record = json.loads((tmp_path / "out" / "wcompress.json").read_text())
    assert record["original_bytes"] == pytest.approx(sum(len(d) for n, d in before.items() if "-of-" in n), rel=0.01)


def test_a_weight_that_was_changed_in_place_is_not_taken_from_its_file(tmp_path):
    gaussian(2, 128, 128).tofile(tmp_path / "weights")
    matrices = np.memmap(tmp_path / "weights", np.float32, "c").reshape(2, 128, 128)
    matrices[1, 100, 7] += 1
    intact, changed = (ov.op.Constant(np.asarray(matrix), shared_memory=True) for matrix in matrices)
    spans = mapped._spans(ov.Model([op.add(intact, changed)], []))
    assert list(spans.values()) == [(str(tmp_path / "weights"), 0, 128 * 128 * 4)]


def test_links_that_come_with_a_model_are_not_group_stats(cli_json, tmp_path):
    source = saved(stack(), tmp_path)
    cli_json("compress", source, "-o", tmp_path / "plain")
    (tmp_path / "private").write_bytes(bytes(128))
    source.with_name(".model.links").write_bytes(msgspec.msgpack.encode([(str(tmp_path / "private"), 0, 128)]))
    cli_json("compress", source, "-o", tmp_path / "out")
    assert model_files(tmp_path / "out") == model_files(tmp_path / "plain")


@pytest.mark.filterwarnings("ignore:The CPU expands")
@pytest.mark.parametrize("mode", ["int4_asym", "int8_sym", "int3_asym"])
def test_a_huge_weight_gets_the_same_bytes_in_runs_of_rows(monkeypatch, mode):
    expected = fingerprint(compress_weights(stack(), mode, effort="fast"))
    monkeypatch.setattr("wcompress.quantization.minmax._RUN_VALUES", 3000)
    assert fingerprint(compress_weights(stack(), mode, effort="fast")) == expected
    values = gaussian(100, 128)
    values[90, 5] = np.nan
    with pytest.raises(WcompressError, match=r"first at \[90, 5\]"):
        compress_weights(linear(values), mode, all_layers=True, effort="fast")


def odd_graph():
    """Odd sizes, a weight that is stored the other way round, and a name that XML must escape."""
    x = parameter(16, 33)
    y = op.matmul(x, weight(gaussian(33, 64), 'a "<b>" offset="1" size="2"', "f16"), False, False)
    return ov.Model([op.matmul(y, weight(gaussian(7, 64), "last", "bf16"), False, True)], [x])


def with_a_weight_too_large():
    x = parameter(16, 64)
    y = op.matmul(x, weight(1e7 * gaussian(64, 64), "large"), False, True)
    return ov.Model([op.matmul(y, weight(gaussian(64, 64), "usual"), False, True)], [x])


@pytest.mark.filterwarnings("ignore::wcompress.WcompressWarning")
@pytest.mark.parametrize("effort", ["fast", "balanced"])
@pytest.mark.parametrize(
    ("build", "mode"),
    [
        *((stack, mode) for mode in ("int4_asym", "int8_sym", "int3_sym", "nvfp4", "mxfp4", "adaptive_codebook")),
        (odd_graph, "int4_asym"),
        (with_a_weight_too_large, "int8_asym"),
    ],
)
def test_the_streamed_output_is_the_model_that_the_function_gives(cli_json, tmp_path, build, mode, effort):
    source = saved(build(), tmp_path)
    cli_json("compress", source, "-o", tmp_path / "out", "--mode", mode, "--effort", effort, "--all-layers")
    expected = compress_weights(CORE.read_model(source), mode, effort=effort, all_layers=True)
    ov.save_model(expected, tmp_path / "expected.xml", compress_to_fp16=False)
    actual, expected = (CORE.read_model(tmp_path / xml) for xml in ("out/openvino_model.xml", "expected.xml"))
    assert sorted(fingerprint(actual), key=str) == sorted(fingerprint(expected), key=str)
    assert {node.get_friendly_name() for node in actual.get_ops()} >= {
        s.name for s in GraphTarget({"": build()}).weights
    }
    np.testing.assert_array_equal(run(actual)[0], run(expected)[0])


@pytest.mark.parametrize("options", [{}, slowly({"effort": "best", "subset_size": 8, "tokens": 64})])
def test_weights_in_many_pieces_give_the_same_bytes_on_any_number_of_threads(exported, monkeypatch, options):
    monkeypatch.setattr("wcompress.quantization.solving.tasks._SAMPLED_ROWS", 128)
    original = CORE.read_model(exported("qwen3") / "openvino_model.xml")
    whole = compress_weights(original.clone(), "int4_asym", group_size=32, **options)
    for name in ("_PIECE_VALUES", "_LEAST_ROWS"):
        monkeypatch.setattr(rounding, name, 48)
    one, three = (compress_weights(original.clone(), "int4_asym", group_size=32, threads=n, **options) for n in (1, 3))
    assert fingerprint(one) == fingerprint(three)
    assert relative_error(logits(one), logits(original)) < 1.1 * relative_error(logits(whole), logits(original))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("values", [[1, -3, 2], [-1, -2.5], [0.5, 4], [-0.0, 0], [-1, 6]])
def test_the_peak_is_the_largest_size(values, dtype):
    assert peak_of(np.array([values], dtype).T) == max(map(abs, values))


@pytest.mark.slow
def test_activations_past_the_memory_go_to_disk_and_change_nothing(cli_json, exported, tmp_path, monkeypatch):
    spilled, on_disk = [], spill._OnDisk.__init__
    monkeypatch.setattr(spill._OnDisk, "__init__", lambda self, *given: spilled.append(1) or on_disk(self, *given))
    cli_json("compress", exported("qwen3"), "-o", tmp_path / "roomy", *BEST)
    assert not spilled
    for estimate in ("for_refining", "for_sampling"):
        monkeypatch.setattr(needs, estimate, lambda *_, **__: needs.MemoryEstimate(999.7e6, "", ""))
    cli_json("compress", exported("qwen3"), "-o", tmp_path / "tight", *BEST, "--max-memory", "1 gb")
    assert spilled
    assert model_files(tmp_path / "tight") == model_files(tmp_path / "roomy")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["roomy", "tight"]


def test_a_large_model_samples_its_text_in_int8(cli_json, exported, tmp_path, monkeypatch):
    compiled, runner = [], inputs.LanguageModel

    def spied(parts, *given, **options):
        compiled.append({info.precision for info in GraphTarget(parts).weights if info.count > 1000})
        return runner(parts, *given, **options)

    monkeypatch.setattr(inputs, "MOST_FLOAT_VALUES", 1000)
    monkeypatch.setattr(inputs, "LanguageModel", spied)
    assert cli_json("compress", exported("qwen3"), "-o", tmp_path / "out", *BEST)["calibration"].endswith("sampled")
    assert ["int8" in precision for precision in compiled[0]] == [True]


def test_fewer_texts_are_sampled_at_once_where_their_cache_would_be_large(cli_json, exported, tmp_path, monkeypatch):
    config, rows, step = hf.AutoConfig.from_pretrained(exported("qwen3")), set(), inputs.LanguageModel.step
    for_a_token = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim
    monkeypatch.setattr(inputs, "most_cached_values", lambda _: 10 * 16 * for_a_token)
    monkeypatch.setattr(inputs.LanguageModel, "step", lambda self, ids: rows.add(len(ids)) or step(self, ids))
    options = "--mode", "int4_asym", "--group-size", 32, "--effort", "best", "--samples", 24, "--tokens", 16
    assert cli_json("compress", exported("qwen3"), "-o", tmp_path / "out", *options)["calibration"].endswith("sampled")
    assert rows == {10, 4}


def test_without_room_to_sample_text_a_dataset_is_used_alone(cli, exported, tmp_path, monkeypatch):
    monkeypatch.setattr(needs, "for_sampling", lambda _: needs.MemoryEstimate(5e9, "Sampling", "give a --dataset"))
    command = "compress", exported("qwen3"), "-o", tmp_path / "out", *BEST, "--max-memory", "2GB"
    fails(cli(*command), "Sampling needs about 5.0 GB of memory, but --max-memory is 2.0 GB. Raise it, or give a")
    (tmp_path / "text.txt").write_text(" ".join(map(str, range(2000))))
    status, out, _ = cli(*command, "--dataset", tmp_path / "text.txt")
    assert (status, "sampled" in out) == (0, False)
    assert "uses the dataset alone" in " ".join(out.split())


def test_a_job_that_does_not_fit_is_refused_before_it_starts(cli, tmp_path, monkeypatch):
    source = saved(stack(), tmp_path)
    before, command = contents(tmp_path), ("compress", source, "-o", tmp_path / "a" / "out", "--mode", "int4_asym")
    monkeypatch.setattr("wcompress.quantization.solving.solver.solve", None)
    fails(cli(*command, "--max-memory", "100MB"), "of memory, but --max-memory is 100.0 MB")
    fails(cli(*command, "--max-memory", "lots"), "--max-memory 'lots' must be a size")
    fails(cli(*command, "--max-memory", "0"), "above zero")
    fails(cli(*command, "--work-dir", tmp_path / "a" / "out"), "--work-dir outside it")
    fails(cli(*command, "--work-dir", source), "Not a directory")
    with monkeypatch.context() as scope:
        scope.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=50_000))
        fails(cli(*command), "but only 50.0 kB is free. Make room")
    monkeypatch.setattr(needs.Memory, "now", lambda limit: needs.Memory(limit, 1e9, 90e6))
    fails(cli(*command), "of memory, but only 90.0 MB is free")
    assert (contents(tmp_path), (tmp_path / "a").exists()) == (before, False)


def test_the_benchmark_watches_a_command_and_its_children(cli, cli_json, tmp_path):
    source = checkpoint(tmp_path / "checkpoint", "llama")
    (row,) = cli_json("bench", "--checkpoint", source, "--only", "fast")["rows"]
    assert 10 < row["unbacked_mb"] < row["peak_mb"]
    assert (0 < row["after_export_s"] < row["seconds"], row["output_mb"] > 0.2) == (True, True)
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint"]
    fails(cli("bench", "--checkpoint", tmp_path), "must hold a language model's .safetensors files")
    (tmp_path / "work/out").mkdir(parents=True)
    child = [sys.executable, "-c", "import time; held = b'1' * 200_000_000; time.sleep(1)"]
    parent = [sys.executable, "-c", f"import subprocess; subprocess.run({child!r})"]
    assert large._watched("a parent", parent, tmp_path / "work", 1)["unbacked_mb"] > 200
