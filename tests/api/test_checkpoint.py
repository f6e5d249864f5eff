"""`compress_checkpoint` does what the command does, and the four compressing functions take the same keywords."""

import inspect
import json

import nncf
import openvino as ov
import pytest
from optimum.intel import OVWeightQuantizationConfig

import wcompress
from wcompress import INT4_ASYM, Rule, WcompressError, compress_checkpoint, compress_weights, plan_compression, sweep
from wcompress.api.keywords import CheckpointKeywords, Keywords
from wcompress.cli.parser import build_parser
from wcompress.data.tokens import builtin_passages
from wcompress.primitives.engine import EngineOptions
from wcompress.quantization.solving.rounding import Rounding

from ..cli.test_cli import contents
from ..graphs import CORE, stack


@pytest.fixture
def source(tmp_path):
    ov.save_model(stack(), tmp_path / "model.xml")
    return tmp_path / "model.xml"


def without_the_time(folder):
    record = json.loads((folder / "wcompress.json").read_text())
    del record["report"]["seconds"]
    return contents(folder) | {"wcompress.json": json.dumps(record)}


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--mode int4_asym", {"mode": INT4_ASYM}),
        ("--target-size 330kB --samples 4 --for gpu", {"for_device": "gpu", "subset_size": 4, "target_size": "330kB"}),
        (
            "--weight-format int4 --sym --backup-precision none --no-awq --rule down=nf4 --max-memory 2GB --threads 1",
            {
                "mode": nncf.CompressWeightsMode.INT4_SYM,
                "backup_mode": "none",
                "awq": False,
                "rules": [Rule("down", "nf4")],
                "max_memory": 2_000_000_000,
            },
        ),
    ],
)
@pytest.mark.first_case
def test_it_writes_the_commands_folder(cli, exported, tmp_path, flags, options):
    status, out, _ = cli("compress", exported("qwen3"), "-o", tmp_path / "command", *flags.split())
    result = compress_checkpoint(exported("qwen3"), str(tmp_path / "function"), **options)
    assert without_the_time(tmp_path / "function") == without_the_time(tmp_path / "command")
    assert (status, str(result).splitlines()[:5]) == (0, out.splitlines()[:5])
    assert (result.output, result.file_bytes) == (
        tmp_path / "function",
        len(contents(result.output)["openvino_model.bin"]),
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["command", "function"]


def test_every_flag_of_the_command_has_a_keyword():
    flags = build_parser().parse_args(["compress", "model"]).flags.keys()
    spelled_otherwise = {"samples", "rule", "codebook", "weight_format", "sym", "dry_run", "json", "quiet", "help"}
    assert flags - spelled_otherwise - {"mode", "output"} <= CheckpointKeywords.__annotations__.keys()


@pytest.mark.slow
def test_all_four_take_what_compress_weights_takes(exported, tmp_path):
    parameters = inspect.signature(compress_weights).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.kind == each.KEYWORD_ONLY}
    defaults |= dict.fromkeys(EngineOptions.__annotations__)
    assert defaults.keys() == Keywords.__annotations__.keys()
    folder, given = exported("qwen3"), defaults | {"effort": "fast", "tokens": 16, "on_report": lambda report: None}
    model = CORE.read_model(folder / "openvino_model.xml")
    assert plan_compression(model, INT4_ASYM, **given) == plan_compression(folder, INT4_ASYM, **given)
    curves = [sweep(each, INT4_ASYM, **given | {"tokenizer": folder}) for each in (model, folder)]
    assert curves[0] == curves[1]
    written = compress_checkpoint(folder, tmp_path / "out", INT4_ASYM, **given).report.weights
    assert [w.outcome for w in written] == [w.outcome for w in plan_compression(model, INT4_ASYM).weights]


def test_a_dry_run_takes_optimums_config_and_saves_its_plan(source, tmp_path):
    config = OVWeightQuantizationConfig(bits=4, sym=True, group_size=32)
    plan = plan_compression(source, config, save_plan=tmp_path / "plan.json")
    assert plan == plan_compression(CORE.read_model(source), quantization_config=config)
    replayed = compress_checkpoint(source, tmp_path / "out", plan=tmp_path / "plan.json", effort="fast")
    assert replayed.report.weights[1].outcome == "int4_sym, groups of 32"
    assert replayed.file_bytes == pytest.approx(plan.file_bytes, abs=32)


def test_it_evaluates_on_texts_in_memory_and_writes_a_page_and_an_archive(exported, tmp_path):
    texts, reports = builtin_passages("evaluation"), []
    outputs = {"output": tmp_path / "model.wcz", "report": tmp_path / "page.html", "on_report": reports.append}
    result = compress_checkpoint(exported("qwen3"), **outputs, dataset=texts, effort="fast", subset_size=2, tokens=32)
    assert (result.evaluation.data, result.report.calibration, reports) == ("the given texts", None, [result.report])
    assert result.evaluation.predictions.kl < 0.01
    assert "KL divergence" in result.page.read_text(encoding="utf-8")
    assert wcompress.read_model(result.output).has_rt_info("wcompress")


def test_a_call_that_is_stopped_goes_on_where_it_was(source, tmp_path, monkeypatch):
    solved, solve, stops_at = [], Rounding.solve, [3]

    def counted(*arguments):
        solved.append(1)
        if len(solved) in stops_at:
            raise KeyboardInterrupt
        return solve(*arguments)

    monkeypatch.setattr(Rounding, "solve", counted)
    monkeypatch.setattr("wcompress.resources.executor.Threads.window", 0)
    options = {"mode": INT4_ASYM, "threads": 1, "work_dir": tmp_path / "work"}
    with pytest.raises(KeyboardInterrupt):
        compress_checkpoint(source, tmp_path / "out", **options)
    compress_checkpoint(source, tmp_path / "out", **options)
    assert len(solved) == 4  # two layers, the one that was stopped, and that one again
    compress_checkpoint(source, tmp_path / "fresh", INT4_ASYM)
    assert without_the_time(tmp_path / "out") == without_the_time(tmp_path / "fresh")


@pytest.mark.parametrize(
    ("options", "message", "flag"),
    [
        ({"max_memory": "1MB"}, "but `max_memory` is 1.0 MB", "but --max-memory is 1.0 MB"),
        ({"max_memory": "0"}, "`max_memory` must be above zero", "--max-memory must be above zero"),
        ({"eval_dataset": "a.txt"}, "`eval_dataset` is for `evaluate` and `report`", "--evaluate and --report"),
        ({"task": "fill-mask"}, "Leave out `task`", "Leave out --task"),
        ({"bits": 4, "max_kl": 1}, "`bits` and `max_kl` cannot", "--bits and --max-kl cannot"),
    ],
)
def test_an_error_names_the_keyword_and_the_command_its_flag(cli, source, tmp_path, options, message, flag):
    with pytest.raises(WcompressError, match=message):
        compress_checkpoint(source, tmp_path / "out", **options)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    status, _, (error,) = cli("compress", source, "-o", tmp_path / "out", *flags)
    assert (status, flag in error, (tmp_path / "out").exists()) == (1, True, False)


def test_bad_calls_are_refused_and_change_nothing(source, tmp_path):
    compress_checkpoint(source, tmp_path / "out")
    before = contents(tmp_path / "out")
    for options, message in (
        ({}, "Pass `force`"),
        ({"force": "no"}, "force must be True, False or None"),
        ({"force": True, "evaluate": True, "dataset": iter(["a"])}, "uses up a dataset that is an iterator"),
    ):
        with pytest.raises(WcompressError, match=message):
            compress_checkpoint(source, tmp_path / "out", INT4_ASYM, **options)
    with pytest.raises(TypeError, match=r"takes no 'max_memry'\. Nearest: max_memory"):
        compress_checkpoint(source, tmp_path / "out", max_memry="1GB")
    with pytest.raises(TypeError, match="Expected a path or a Hugging Face id, not Model"):
        compress_checkpoint(stack(), tmp_path / "other")
    with pytest.raises(TypeError, match="no 'work_dir' for a model in memory"):
        plan_compression(stack(), work_dir=tmp_path)
    with pytest.raises(WcompressError, match="A path is empty"):
        compress_checkpoint(source, "")
    assert contents(tmp_path / "out") == before
