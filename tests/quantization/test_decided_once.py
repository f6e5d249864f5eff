"""A run does what its strategy says, whatever else was asked or has run before."""

import openvino as ov
import openvino.opset13 as op
import pytest

from wcompress import compress_checkpoint, compress_weights, plan_compression
from wcompress.data.tokens import builtin_passages
from wcompress.ir.editor import Editor
from wcompress.quantization.calibration.graph import GraphObserver
from wcompress.resources import memory

from ..graphs import gaussian, parameter, stack, weight
from .test_calibration import report_of
from .test_small_models import ITEMS, encoder


def weights_in(result):
    return (result.output / "openvino_model.bin").read_bytes()


@pytest.mark.parametrize("has_dataset", [False, True])
@pytest.mark.first_case
def test_a_sweep_does_not_change_the_model_that_is_written(exported, tmp_path, monkeypatch, has_dataset):
    monkeypatch.setattr("wcompress.quantization.allocation.sweep._SWEPT_BITS", [5])

    def written(name, **options):
        data = {"dataset": iter(builtin_passages("calibration"))} if has_dataset else {}
        return weights_in(compress_checkpoint(exported("qwen3"), tmp_path / name, "int4_asym", **data, **options))

    assert written("swept", sweep=True) == written("plain")


def test_a_size_and_a_kl_limit_do_not_share_their_losses(tmp_path, monkeypatch):
    """A classifier's are relative errors for the one, and KL divergences for the other."""
    x = parameter(-1, 128)
    hidden = op.relu(op.matmul(x, weight(gaussian(256, 128) / 11, "first"), False, True))
    logits = op.matmul(hidden, weight(gaussian(10, 256), "head"), False, True)
    logits.output(0).set_names({"logits"})
    ov.save_model(ov.Model([logits], [x]), tmp_path / "model.xml")
    units, effects = [], GraphObserver.expected_effects
    monkeypatch.setattr(GraphObserver, "expected_effects", lambda *a: units.append(a[0]._inputs.in_kl) or effects(*a))
    data = [gaussian(16, 128, seed=seed) for seed in range(16)]
    for goal in ({"bits": 5}, {"max_kl": 0.1}, {"bits": 6}):
        plan_compression(tmp_path / "model.xml", dataset=data, **goal)
    assert units == [False, True]


def test_the_memory_check_counts_the_defaults_backward_pass(tmp_path, monkeypatch):
    ov.save_model(encoder(), tmp_path / "model.xml")
    monkeypatch.setattr(memory, "for_gradients", lambda *_: memory.MemoryEstimate(3e9, "The backward pass", ""))
    monkeypatch.setattr(GraphObserver, "expected_effects", None)
    result = compress_checkpoint(tmp_path / "model.xml", tmp_path / "out", "int4_asym", dataset=ITEMS, max_memory="2GB")
    assert "No gradients are used. The backward pass needs about 3.0 GB of memory." in result.report.notes


def test_with_few_items_the_gain_of_gptq_is_still_checked_on_another(monkeypatch):
    seen = {"sequential_stats": set(), "effects": set()}

    def watch(name):
        method = getattr(GraphObserver, name)

        def watched(self, *arguments):
            seen[name].update(float(item[0, 0]) for feeds in self._batches for item in feeds["x"])
            return method(self, *arguments)

        monkeypatch.setattr(GraphObserver, name, watched)

    watch("sequential_stats"), watch("effects")
    report_of(encoder(), mode="int4_asym", group_size=64, dataset=ITEMS[:5])
    assert (len(seen["sequential_stats"]), len(seen["effects"] - seen["sequential_stats"])) == (4, 1)


@pytest.mark.filterwarnings("ignore:The result takes")
def test_nothing_edits_the_callers_model_before_the_last_step(monkeypatch):
    model, moved, move = stack(width=256), [], Editor.move
    own = {node.get_instance_id() for node in model.get_ops()}
    monkeypatch.setattr(Editor, "move", lambda *a: moved.append(a[1].get_node().get_instance_id()) or move(*a))
    monkeypatch.setattr("wcompress.frameworks.openvino.target.GraphTarget.emitting", None)
    with pytest.raises(TypeError, match="not callable"):
        compress_weights(model, bits=6)
    assert moved
    assert own.isdisjoint(moved)


def test_a_dry_run_prints_the_strategy_that_the_run_follows(cli, cli_json, exported, tmp_path):
    command = "compress", exported("qwen3"), "--mode", "int4_asym"
    out = " ".join(cli(*command, "--dry-run")[1].split())
    assert "Effort balanced: balancing, the search, on up to 256 tokens of the built-in text. That takes roughly" in out
    usual, best = (cli_json(*command, "--dry-run", *flags)["strategy"] for flags in ((), ("--effort", "best")))
    assert (best["seconds"] > 2 * usual["seconds"], "GPTQ" in best["steps"], usual["memory_bytes"] > 1e8) == (True,) * 3
    report = cli_json(*command, "-o", tmp_path)
    assert (report["effort"], report["calibration"]) == ("balanced", "the built-in text")
