"""Heads that are tied to an embedding or have loud inputs, and tables of learned positions."""

import numpy as np
import openvino as ov
import openvino.opset13 as op
import pytest

from wcompress import INT4_ASYM, plan_compression
from wcompress.algorithms.hessian import Hessian
from wcompress.primitives.formats import FORMATS, Scheme
from wcompress.quantization.allocation.losses import Estimator
from wcompress.quantization.calibration.graph import GraphObserver
from wcompress.quantization.calibration.positions import with_positions_spread

from ..graphs import CORE, HEALTHY, compressed, gaussian, parameter, relative_error, run, weight

IDS = np.random.default_rng(5).integers(0, 512, (8, 64))
DATA = list(np.random.default_rng(6).integers(0, 512, (32, 1, 64)))
LOUD = np.where(np.arange(128) % 64 == 3, 100, 1).astype(np.float32)
INT8 = Scheme(FORMATS["int8_asym"], None)
UNEVEN = np.exp(gaussian(128, seed=3))


def model_with_head(gain, columns=1, tied=True, other_reader=None):
    """Its second output passes through no weight but the embedding."""
    ids, table = parameter(-1, -1, dtype=np.int64, name="input_ids"), weight(gaussian(512, 128) * columns, "table")
    rows = op.gather(table, ids, 0)
    hidden = op.matmul(rows, weight(gaussian(128, 128, seed=1) / 11, "layer"), False, True)
    hidden = op.multiply(op.tanh(hidden), weight(gain * np.ones((1, 1, 128), np.float32), "gain"))
    head = op.matmul(hidden, table if tied else weight(gaussian(512, 128, seed=2), "head"), False, True)
    others = [other_reader(table, ids, rows)] if other_reader else []
    return ov.Model([head, op.negative(rows), *others], [ids])


def outcome(model, **options):
    expected = run(model, [IDS])
    records = compressed(model, **{"mode": INT4_ASYM, "group_size": 64, "effort": "balanced"} | options)
    return [relative_error(a, e) for a, e in zip(run(model, [IDS]), expected, strict=True)], records


@pytest.mark.parametrize("effort", ["balanced", "best"])
def test_a_tied_embedding_is_balanced_for_both_its_readers(effort):
    def errors(**options):
        options |= {"all_layers": True, "ignored_scope": {"names": ["layer"]}, "effort": effort, "dataset": DATA}
        return outcome(model_with_head(1 / UNEVEN, UNEVEN), **options)

    ((head, rows), records), ((plain_head, plain_rows), _) = errors(), errors(awq=False)
    assert "balance" in records["table"].methods
    assert head < 0.7 * plain_head
    assert rows < 1.5 * plain_rows


@pytest.mark.parametrize(
    ("other_reader", "is_balanced"),
    [
        (lambda table, ids, rows: op.negative(op.gather(table, op.floor_mod(ids, np.int64(7)), 0)), True),
        (lambda table, ids, rows: op.convert(op.shape_of(op.gather(table, op.negative(ids), 0)), "f32"), True),
        (lambda table, ids, rows: rows, False),
        (lambda table, ids, rows: op.negative(op.gather(op.transpose(table, [1, 0]), ids, 1)), False),
        (lambda table, ids, rows: op.matmul(op.tanh(rows), table, False, True), False),
    ],
    ids=["second lookup", "lookup for its shape", "lookup as an output", "lookup of columns", "second head"],
)
def test_every_reader_of_a_tied_embedding_stays_right(other_reader, is_balanced):
    model = model_with_head(1 / UNEVEN, UNEVEN, other_reader=other_reader)
    errors, records = outcome(model, all_layers=True, dataset=DATA, gptq=False, ignored_scope={"names": ["layer"]})
    assert ("balance" in records["table"].methods) == is_balanced
    assert max(errors[1:]) < 2 * HEALTHY["int4"]


@pytest.mark.parametrize("tied", [True, False])
def test_a_head_in_int8_is_rounded_with_care_only_where_that_gains_much(tied):
    name = "table" if tied else "head"
    loud, quiet = (outcome(model_with_head(gain, tied=tied), dataset=DATA, gptq=False)[1][name] for gain in (LOUD, 1))
    assert (loud.mode, quiet.mode) == ("int8_asym", "int8_asym")
    assert "search" in loud.methods
    assert not quiet.methods


def positioned(reader):
    positions = parameter(-1, -1, dtype=np.int64, name="position_ids")
    return ov.Model([reader(positions)], [positions])


def test_windows_reach_all_of_a_table_of_positions_and_keep_their_first_tokens():
    model = positioned(lambda ids: op.gather(weight(gaussian(514, 8)), op.add(ids, np.int64(2)), 0))
    plain = np.tile(np.arange(64), (100, 1))
    spread = with_positions_spread(model, [{"position_ids": plain}])[0]["position_ids"]
    assert 480 < spread.max() < 512
    assert np.array_equal(spread[:, :4], plain[:, :4])
    assert (np.diff(spread[:, 4:]) == 1).all()
    assert 50 < (spread == plain).all(1).sum() < 90


def test_rotary_positions_are_left_as_they_are():
    plain = np.tile(np.arange(64), (100, 1))
    model = positioned(lambda ids: op.cos(op.convert(ids, "f32")))
    assert np.array_equal(with_positions_spread(model, [{"position_ids": plain}])[0]["position_ids"], plain)


@pytest.mark.hub
@pytest.mark.slow
def test_the_head_and_the_positions_of_a_real_model_are_found(exported):
    original = exported("distilbert/distilgpt2")
    model = CORE.read_model(original / "openvino_model.xml")
    (batch,) = with_positions_spread(model, [{"position_ids": np.tile(np.arange(64), (100, 1))}])
    assert 960 < batch["position_ids"].max() < 1024
    records = compressed(model, mode=INT4_ASYM, effort="balanced", tokenizer=original)
    (table,) = (record for record in records.values() if record.shape[0] == 50257)
    assert (table.mode, "search" in table.methods) == ("int8_asym", True)


def test_a_head_is_factorized_once_for_its_trial_and_its_rounding(monkeypatch):
    calls, factorize = [], Hessian.of
    monkeypatch.setattr(Hessian, "of", lambda *arguments, **more: calls.append(1) or factorize(*arguments, **more))
    records = outcome(model_with_head(LOUD, tied=False), dataset=DATA, gptq=True)[1]
    assert ("gptq" in records["head"].methods, len(calls)) == (True, 2)  # the layer's, and the head's


@pytest.mark.parametrize("tied", [True, False])
def test_the_check_on_the_output_covers_a_tied_heads_lookups(monkeypatch, tied):
    checked, effects = set(), GraphObserver.effects

    def watched(self, trials, *arguments):
        checked.update(each.name for trial in trials for each in trial)
        return effects(self, trials, *arguments)

    monkeypatch.setattr(GraphObserver, "effects", watched)
    outcome(model_with_head(LOUD, tied=tied), dataset=DATA)
    assert checked == {"layer", *["table"] * tied}


@pytest.mark.parametrize(("gain", "is_cheaper"), [(LOUD, True), (1, False)])
def test_allocation_prices_an_int8_head_as_it_will_be_rounded(monkeypatch, gain, is_cheaper):
    errors, find = [], Estimator._errors

    def watched(self, info, *arguments):
        found = find(self, info, *arguments)
        errors.extend(error for each, error in found.by_scheme.items() if info.name == "head" and each == INT8)
        return found

    monkeypatch.setattr(Estimator, "_errors", watched)
    for effort in ("balanced", "fast"):
        plan_compression(model_with_head(gain, tied=False), bits=7, dataset=DATA, effort=effort, gptq=False)
    careful, min_max = errors
    assert (careful < 0.3 * min_max) if is_cheaper else (careful == pytest.approx(min_max, rel=0.3))
