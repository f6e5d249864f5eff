"""Meeting a request, and the table of measured times."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from wcompress import (
    IgnoredScope,
    WcompressError,
    WcompressWarning,
    compress_weights,
    decompose,
    plan_compression,
    plan_decomposition,
)
from wcompress.api.decompose import open_network
from wcompress.decomposition import job, timing
from wcompress.decomposition.choosing import menu_of
from wcompress.runtime.latency import LatencyTable
from wcompress.system.timing import in_turns

from ..graphs import constants, fingerprint, relative_error, run
from .models import by_name, decomposed, images, kernel, residual_net, with_weight

GOLDEN = Path(__file__).parents[1] / "golden"


@pytest.mark.parametrize("hidden", [0, 0.04])
def test_a_speedup_is_met_by_the_whole_model(device, hidden):
    device.hidden = hidden
    report = decomposed(residual_net(), speedup=1.5)
    assert (1.5 <= report.decomposition.speedup < 1.65, report.decomposition.unmet) == (True, None)
    assert all(rank % 8 == 0 for weight in report.weights for rank in filter(None, weight.ranks))


@pytest.mark.parametrize("dataset", [None, images(12)])
@pytest.mark.parametrize("redundant", ["first.weight", "second.weight"])
def test_ranks_are_taken_where_they_cost_least(device, redundant, dataset):
    model = with_weight(residual_net(), redundant, np.tile(kernel(8, 32, 3, 3), (4, 1, 1, 1)))
    report = decomposed(model, speedup=1.3, dataset=dataset)
    assert [weight.name for weight in report.weights if weight.ranks] == [redundant]


def test_a_layer_whose_factors_are_not_faster_is_left(device):
    device.slow = {"first.weight"}
    model = residual_net()
    weights = by_name(decomposed(model, ratio=0.7, ignored_scope=IgnoredScope(names=["pointwise"])))
    assert weights["first.weight"].note == "factors are not faster on CPU"
    assert weights["pointwise.weight"].note == "in ignored_scope"
    assert {"first.weight", "pointwise.weight", "second.weight/core"} <= constants(model).keys()


@pytest.mark.parametrize("options", [{"speedup": 30}, {"ratio": 0.01}])
def test_what_cannot_be_met_is_refused_with_what_can(device, options):
    model = residual_net()
    before = fingerprint(model)
    with pytest.raises(WcompressError, match=r"cannot be met.* the lowest ranks (make it|leave) \d"):
        decompose(model, **options)
    assert fingerprint(model) == before


def test_a_last_timing_that_falls_short_is_reported(device, monkeypatch):
    fit = job.WeightFitter.fit
    monkeypatch.setattr(job.WeightFitter, "fit", lambda *arguments: setattr(device, "hidden", 0.1) or fit(*arguments))
    with pytest.warns(WcompressWarning, match="speedup is not met"):
        report = decomposed(residual_net(), speedup=1.5)
    assert (report.decomposition.speedup < 1.5, "is not met" in str(report)) == (True, True)


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_a_ratio_is_of_the_weights_bytes(device, dtype):
    model = residual_net(dtype=dtype)
    report = decomposed(model, ratio=0.5)
    assert 0.45 < report.bytes_after / report.bytes_before <= 0.5
    assert report.bytes_after == sum(c.get_byte_size() for name, c in constants(model).items() if ".weight" in name)


@pytest.mark.slow
def test_max_error_holds_on_unseen_inputs(device):
    unseen, speedups = np.concatenate(images(32, seed=1)), []
    for limit in (0.01, 0.03):
        model = residual_net()
        (expected,), made = run(model, [unseen]), decomposed(model, max_error=limit, dataset=images(48)).decomposition
        assert made.error <= limit
        assert relative_error(run(model, [unseen])[0], expected) < 1.5 * limit
        speedups.append(made.speedup)
    assert 1 < speedups[0] < speedups[1]


def test_with_no_data_max_error_is_of_each_weight(device):
    errors = [weight.error for weight in decomposed(residual_net(), max_error=0.6).weights if weight.ranks]
    assert 0.5 < max(errors) <= 0.6
    with pytest.warns(WcompressWarning, match="No layer was decomposed"):
        decompose(residual_net(), max_error=0.001)


def test_a_plan_changes_nothing_and_replays(device, tmp_path):
    model = residual_net()
    plan = plan_decomposition(model, speedup=1.5)
    assert fingerprint(model) == fingerprint(residual_net())
    plan.save(tmp_path / "plan.json")
    expected = fingerprint(decompose(model, speedup=1.5))
    assert all(fingerprint(decompose(residual_net(), ranks=r)) == expected for r in (plan, tmp_path / "plan.json"))
    for given in (plan, tmp_path / "plan.json"):
        with pytest.raises(WcompressError, match="one for decompose"):
            compress_weights(residual_net(), plan=given)
    with pytest.raises(WcompressError, match="one for compress"):
        decompose(residual_net(), ranks=plan_compression(residual_net()))
    with pytest.raises(WcompressError, match="for another model"):
        decompose(residual_net(width=16), ranks=plan)


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n").replace('"ranks"', '"Ranks"'),
        lambda text: text.replace("[16, null]", "16").replace("[12, 8]", '["12", 8.0]'),
    ],
)
def test_the_golden_plan_with_ranks_replays(retype, tmp_path):
    (tmp_path / "plan.json").write_bytes(retype((GOLDEN / "plan-v1-ranks.json").read_text()).encode())
    ranks = [weight.ranks for weight in decomposed(residual_net(), ranks=tmp_path / "plan.json").weights]
    assert ranks == [(), (12, 8), (None, 16), (), (16, None), ()]


@pytest.fixture
def timed(monkeypatch):
    """Really times two layers of one shape. Gives their times, and the ranks that had to be measured."""
    network, original, measured = open_network(residual_net(16)), LatencyTable.times, []

    def noting(table, layer, rivals, *rest):
        noted = {form: partial(lambda form: measured.append(form) or rivals[form](), form) for form in rivals}
        return original(table, layer, noted | {"allxall": rivals["allxall"]}, *rest)

    monkeypatch.setattr(LatencyTable, "times", noting)

    def times(size=12):
        measured.clear()
        menus = {layer: menu_of(layer, 8) for layer in network.layers[1:3]}
        return timing.layer_times(menus, dict.fromkeys(menus, (1, 16, size, size)), "CPU"), list(measured)

    return times


def test_a_shape_is_timed_once_for_each_device_and_runtime(timed, cache, monkeypatch):
    times, measured = timed()
    assert sorted(measured) == ["8x8", "8xall", "allx8"]
    assert timed() == (times, [])
    assert timed(size=6)[1] == measured
    monkeypatch.setattr(timing.ov, "get_version", lambda: "2099.1")
    assert (timed()[1], len(list(cache.iterdir()))) == (measured, 2)


@pytest.mark.parametrize(
    ("damage", "again"),
    [
        (lambda text: text[:100], 3),
        (lambda text: "[]", 3),
        (lambda text: text.replace('"version": 1', '"version": 2'), 3),
        (lambda text: text.replace('"hardware": "', '"hardware": "another '), 3),
        (lambda text: text.replace('"layers"', '"layers": 7, "rest"'), 3),
        (lambda text: text.replace('"allxall": ', '"allxall": -'), 3),
        *(
            (lambda text, bad=bad: text.replace('"8x8"', f'"8x8": {bad}, "was"'), 1)
            for bad in ("NaN", '"1"', "true", "0")
        ),
    ],
)
def test_damaged_or_foreign_entries_are_measured_again(timed, cache, damage, again):
    timed()
    (path,) = cache.iterdir()
    path.write_text(damage(path.read_text()))
    assert [len(timed()[1]) for _ in range(2)] == [again, 0]


def test_a_cache_that_cannot_be_written_only_warns(timed, cache):
    cache.write_text("a file")
    with pytest.warns(WcompressWarning, match="Set WCOMPRESS_CACHE"):
        assert len(timed()[1]) == 3


def test_the_golden_table_of_version_1_opens(timed, cache, monkeypatch):
    golden = json.loads((GOLDEN / "latency-v1.json").read_text())
    setup = {key: golden[key] for key in timing.setup_of("CPU")}
    cache.mkdir()
    LatencyTable(setup).path.write_text(json.dumps(golden))
    monkeypatch.setattr(timing, "setup_of", lambda device: setup)
    times, measured = timed()
    assert (measured, next(iter(times.values()))) == (
        [],
        {(None, None): 0.04, (8, None): 0.03, (None, 8): 0.031, (8, 8): 0.025},
    )


def test_rivals_are_compared_within_a_round(monkeypatch):
    """The machine slows tenfold halfway through, and one turn is interrupted."""
    turns = iter([9, 9, 2, 1, 2, 50, 2, 1, 20, 10, 20, 10])
    now = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    assert in_turns([lambda: now.append(now.pop() + next(turns))] * 2, 5, 0) == [2000, 1000]
