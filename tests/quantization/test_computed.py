"""Weights that are computed on demand give what stored ones do, and are never all in memory."""

import weakref

import numpy as np
import openvino as ov
import openvino.opset13 as op
import pytest

from wcompress import WcompressError, compress_checkpoint, plan_compression
from wcompress.ir import deferred
from wcompress.ir.streamed import save_ir
from wcompress.quantization.solving import journal
from wcompress.runtime import runner

from ..computed import Rounded, Stored, linked, open_as
from ..graphs import CORE, fingerprint, gaussian, parameter, run, stack, weight
from ..systems import slowly

FEW = "--samples 4 --tokens 32"


def written(folder):
    return fingerprint(CORE.read_model(folder / "openvino_model.xml"))


def experts():
    """A stack whose matrices lie apart, as an export leaves them."""
    x = parameter(3, 16, 64)
    slabs = [weight(gaussian(1, 32, 64, seed=index), f"expert{index}") for index in range(3)]
    y = op.matmul(x, op.concat(slabs, 0, name="experts/joined"), False, True)
    return ov.Model([op.matmul(y, weight(gaussian(8, 32), "head"), False, True)], [x])


def test_a_weight_that_nobody_computed_can_be_neither_run_nor_saved(tmp_path):
    files = linked(stack(), tmp_path / "source")
    for use in (run, lambda model: ov.save_model(model, tmp_path / "model.xml")):
        with pytest.raises(RuntimeError, match="before it was computed"):
            use(files.read(defers=True)[""].clone())
    np.testing.assert_array_equal(run(files.read()[""]), run(stack()))
    model = files.read(defers=True)[""]
    for _ in range(2):
        save_ir(model, tmp_path / "model.xml")
        assert fingerprint(CORE.read_model(tmp_path / "model.xml")) == fingerprint(stack())


@pytest.mark.parametrize(
    "flags",
    [
        "--mode int8_asym --rule down_proj=none",
        f"--mode int4_asym {FEW} --evaluate",
        slowly(f"--mode int4_asym --effort best {FEW}"),
        slowly(f"--bits 5 {FEW}"),
    ],
)
@pytest.mark.first_case
def test_the_result_is_that_of_stored_weights(cli_json, exported, monkeypatch, tmp_path, flags):
    plain = exported("qwen3")
    files = linked(CORE.read_model(plain / "openvino_model.xml"), tmp_path / "source", configs=plain)
    source = open_as(monkeypatch, tmp_path / "source", files)
    reports = [cli_json("compress", s, "-o", tmp_path / n, *flags.split()) for s, n in ((plain, "a"), (source, "b"))]
    assert written(tmp_path / "a") == written(tmp_path / "b")
    assert reports[0]["weights"] == reports[1]["weights"]
    assert reports[0]["notes"] == reports[1]["notes"]


@pytest.mark.parametrize("options", [{}, {"ignored_scope": {"names": ["experts/joined"]}}, {"mode": "nf4"}])
def test_a_stack_of_experts_is_one_weight_and_the_plan_knows_the_size(monkeypatch, tmp_path, options):
    ov.save_model(experts(), tmp_path / "plain.xml", compress_to_fp16=False)
    source = open_as(monkeypatch, tmp_path / "source", linked(experts(), tmp_path / "source"))
    compress_checkpoint(tmp_path / "plain.xml", tmp_path / "a", effort="fast", **options)
    result = compress_checkpoint(source, tmp_path / "b", effort="fast", **options)
    assert written(tmp_path / "a") == written(tmp_path / "b")
    assert result.file_bytes == plan_compression(source, **options).file_bytes
    assert result.record.original_bytes >= 4 * 3 * 32 * 64


@pytest.mark.filterwarnings("ignore:.*too few tokens")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"mode": "int4_sym", "gptq": True},
        {"mode": "int4_sym", "ratio": 0.5},
        {"effort": "balanced"},
        {"ignored_scope": {"patterns": ["layer.*"]}, "gptq": True},
    ],
)
def test_only_a_few_weights_exist_at_once(monkeypatch, tmp_path, options):
    """With no mode the layers keep their codes, so that calibration only passes through them."""
    alive, most, compile_request = weakref.WeakValueDictionary(), [0], runner.materialized

    class Watched(Rounded):
        def values(self):
            values = super().values().copy()
            alive[id(values)] = values
            most[0] = max(most[0], len(alive))
            return values

    def materialized(model):
        most[0] = max(most[0], len(deferred.deferred_in(model)))
        return compile_request(model)

    monkeypatch.setattr(runner, "materialized", materialized)
    monkeypatch.setattr("wcompress.quantization.calibration.graph._BLOCK_VALUES", 128 * 128)
    monkeypatch.setattr("wcompress.resources.executor.Threads.window", 128 * 128)
    few = {"subset_size": 4} if options else {}
    files = linked(
        stack(layers=7), tmp_path / "source", lambda name, *data: Watched(*data, "int4_asym", 32, "layer" in name)
    )
    compress_checkpoint(open_as(monkeypatch, tmp_path / "source", files), tmp_path / "out", **options, **few)
    assert 0 < most[0] <= 4


def test_the_memory_that_computing_takes_is_counted(monkeypatch, tmp_path):
    def needed(source):
        with pytest.raises(WcompressError, match="needs about") as refusal:
            compress_checkpoint(source, tmp_path / "out", max_memory="10MB")
        return float(str(refusal.value).partition("about ")[2].split()[0])

    ov.save_model(stack(vocabulary=8000), tmp_path / "plain.xml", compress_to_fp16=False)
    source = open_as(monkeypatch, tmp_path / "source", linked(stack(vocabulary=8000), tmp_path / "source"))
    assert needed(source) - needed(tmp_path / "plain.xml") == pytest.approx(4 * 8000 * 128 / 1e6, abs=1)


@pytest.mark.parametrize("change", [None, "bytes", "recipe"])
def test_a_run_goes_on_only_from_the_same_bytes_and_recipe(monkeypatch, tmp_path, change):
    source = open_as(monkeypatch, tmp_path / "source", linked(stack(), tmp_path / "source"))
    write, entries = journal.Journal.write, []

    def stopping(*arguments):
        entries.append(None)
        if len(entries) == 3:
            raise KeyboardInterrupt
        write(*arguments)

    monkeypatch.setattr(journal.Journal, "write", stopping)
    with pytest.raises(KeyboardInterrupt):
        compress_checkpoint(source, tmp_path / "out", "int4_asym")
    if change == "bytes":
        gaussian(200, 128, seed=1).tofile(source / "0.data")
    elif change == "recipe":
        monkeypatch.setattr(Stored, "recipe", "another adapter")
    compress_checkpoint(source, tmp_path / "out", "int4_asym")
    assert len(entries) - 3 == (3 if change else 1)
