"""The command on small built models: flags, files, and failures."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import onnx
import openvino as ov
import pytest
from onnx import helper, numpy_helper

from ..graphs import CORE, HEALTHY, fingerprint, gaussian, relative_error, run, stack
from ..tflite import write_tflite

COMMAND = [sys.executable, "-m", "wcompress"]


@pytest.fixture
def source(tmp_path):
    ov.save_model(stack(), tmp_path / "float" / "model.xml", compress_to_fp16=False)
    return tmp_path / "float" / "model.xml"


def contents(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def fails(result, text):
    status, out, err = result
    assert (status != 0, out, len(err)) == (True, "", 1), result
    assert err[0].startswith("wcompress: error: ")
    assert text in err[0]


@pytest.mark.windows
def test_an_xml_file_becomes_a_folder(cli, source, tmp_path):
    status, out, err = cli("compress", source, "-o", tmp_path / "a" / "out", "--mode", "INT4-ASYM", "--effort", "fast")
    assert (status, err) == (0, [])
    assert "5 of 5 weights compressed" in out
    names = ("README.md", "openvino_config.json", "openvino_model.bin", "openvino_model.xml", "wcompress.json")
    assert sorted(contents(tmp_path / "a")) == [f"out/{name}" for name in names]
    result = CORE.read_model(tmp_path / "a/out/openvino_model.xml")
    assert 0 < relative_error(run(result)[0], run(stack())[0]) < 2 * HEALTHY["int4"]


@pytest.mark.parametrize(
    ("flags", "expected", "config"),
    [
        ("", "8_asym 8_asym 8_asym 8_asym 8_asym", {"bits": 8, "sym": False}),
        ("--weight-format int8 --sym", "8_sym 8_sym 8_sym 8_sym 8_sym", {"bits": 8, "sym": True}),
        ("--weight-format int4 --group-size 32 --all-layers", "4_asym " * 5, {"group_size": 32, "all_layers": True}),
        (
            "--weight-format int4 --sym --backup-precision none",
            "none 4_sym 4_sym 4_sym none",
            {"backup_precision": None},
        ),
        ("--weight-format int4 --for npu", "8_sym 4_sym 4_sym 4_sym 8_sym", {"backup_precision": "int8_sym"}),
        ("--rule layer[02]=int4_sym:64 --rule head=none", "8_asym 4_sym 8_asym 4_sym none", {"ratio": 0.6667}),
    ],
)
def test_flags_and_the_config_that_records_them(cli_json, source, tmp_path, flags, expected, config):
    result = cli_json("compress", source, "-o", tmp_path / "out", *flags.split())
    assert [weight["mode"].removeprefix("int") for weight in result["weights"]] == expected.split()
    assert result["file_bytes"] == (tmp_path / "out/openvino_model.bin").stat().st_size
    written = json.loads((tmp_path / "out/openvino_config.json").read_text())["quantization_config"]
    assert config.items() <= written.items()


@pytest.mark.windows
def test_a_dry_run_saves_a_plan_that_replays(cli_json, source, tmp_path):
    flags = ["--mode", "int4_sym", "--ratio", "0.5"]
    plan = cli_json("compress", source, *flags, "--dry-run", "--save-plan", tmp_path / "plan.json")
    assert sorted(os.listdir(tmp_path)) == ["float", "plan.json"]
    replayed = cli_json("compress", source, "-o", tmp_path / "a", "--plan", tmp_path / "plan.json", "--effort", "fast")
    cli_json("compress", source, "-o", tmp_path / "b", *flags, "--effort", "fast")
    assert replayed["file_bytes"] == plan["file_bytes"]
    how_it_was_made = dict.fromkeys(["wcompress.json", "README.md"])
    first, second = (contents(tmp_path / name) | how_it_was_made for name in "ab")
    assert first == second


def test_inspect_lists_float_and_compressed_weights(cli, cli_json, source, tmp_path):
    cli_json("compress", source, "-o", tmp_path / "out", "--mode", "int4_asym", "--effort", "fast")
    before, after = (cli_json("inspect", model)["weights"] for model in (source, tmp_path / "out"))
    assert before[1] == {
        "name": "layer0.weight",
        "role": "linear",
        "shape": [128, 128],
        "precision": "float32",
        "bytes": 65536,
    }
    assert after[1] == {**before[1], "precision": "int4_asym, groups of 128", "bytes": 8192 + 256 + 64}
    assert [weight["role"] for weight in after] == ["embedding", "linear", "linear", "linear", "head"]
    assert "head.weight head 50x128 int8_asym 6,550" in " ".join(cli("inspect", tmp_path / "out")[1].split())


def test_names_stay_text(cli, tmp_path):
    model = stack()
    next(node for node in model.get_ops() if node.friendly_name == "embedding").set_friendly_name("[bold]a\x9b2J[/b")
    ov.save_model(model, tmp_path / "model.xml", compress_to_fp16=False)
    assert r"[bold]a\x9b2J[/b" in cli("inspect", tmp_path / "model.xml")[1]


def write_onnx(path, values):
    ports = [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [4, size]) for name, size in (("x", 128), ("y", 64))
    ]
    node, weight = helper.make_node("MatMul", ["x", "w"], ["y"]), numpy_helper.from_array(values.T.copy(), "w")
    graph = helper.make_graph([node], "net", ports[:1], ports[1:], [weight])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


@pytest.mark.parametrize(
    ("name", "write"), [("net.onnx", write_onnx), ("NET.ONNX", write_onnx), ("net.tflite", write_tflite)]
)
@pytest.mark.windows
def test_onnx_and_tflite_files(cli_json, tmp_path, name, write):
    write(tmp_path / name, gaussian(64, 128))
    result = cli_json(
        "compress", tmp_path / name, "-o", tmp_path / "out", "--mode", "int4_asym", "--all-layers", "--evaluate"
    )
    assert [weight["mode"] for weight in result["weights"]] == ["int4_asym"]
    assert 0 < result["evaluation"]["outputs"][0]["relative_error"] < HEALTHY["int4"]
    (actual,) = run(CORE.read_model(tmp_path / "out/openvino_model.xml"), [gaussian(4, 128)])
    assert relative_error(actual, gaussian(4, 128) @ gaussian(64, 128).T) < HEALTHY["int4"]


@pytest.mark.windows
def test_an_output_is_replaced_only_with_force(cli, source, tmp_path):
    out = tmp_path / "out"
    out.mkdir()  # an empty folder is no loss
    assert cli("compress", source, "-o", out)[0] == 0
    (out / "notes.txt").write_text("mine")
    before = contents(out)
    fails(cli("compress", source, "-o", out, "--mode", "int4_sym"), "Pass --force")
    assert contents(out) == before
    assert cli("compress", source, "-o", out, "--mode", "int4_sym", "--force")[0] == 0
    assert contents(out)["notes.txt"] == b"mine"
    assert len(contents(out)["openvino_model.bin"]) < len(before["openvino_model.bin"])
    assert sorted(os.listdir(tmp_path)) == ["float", "out"]


def test_force_never_replaces_the_input_or_an_unrelated_folder(cli, source, tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "cat.jpg").write_text("cat")
    (tmp_path / "link").symlink_to(source.parent)
    before = contents(tmp_path)
    for out in (source.parent, source, tmp_path, tmp_path / "link"):
        fails(cli("compress", source, "-o", out, "--force"), "would replace the input")
    fails(cli("compress", source, "-o", tmp_path / "photos", "--force"), "not a model's folder")
    fails(cli("compress", source, "--dry-run", "--save-plan", source.with_suffix(".bin"), "--force"), "not a plan")
    assert contents(tmp_path) == before


@pytest.mark.windows
def test_ctrl_c_while_saving_leaves_the_old_output(cli, source, tmp_path, monkeypatch):
    cli("compress", source, "-o", tmp_path / "out")
    before, save = contents(tmp_path), ov.serialize

    def interrupted(*arguments, **options):
        save(*arguments, **options)
        raise KeyboardInterrupt

    monkeypatch.setattr(ov, "serialize", interrupted)
    status, _, err = cli("compress", source, "-o", tmp_path / "out", "--force", "--mode", "int4_sym")
    assert (status, "The solved weights stay in" in err[0]) == (130, True)
    shutil.rmtree(tmp_path / ".out.wcompress")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("room", [1000, 40_000, 82_000])
def test_a_full_disk_leaves_nothing(source, tmp_path, room):
    import resource

    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    before = contents(tmp_path)
    command = [*COMMAND, "compress", source, "-o", tmp_path / "out"]
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}  # Python would cache modules cut short
    done = subprocess.run(command, preexec_fn=limit_file_size, env=variables, capture_output=True, text=True)
    fails((done.returncode, done.stdout, done.stderr.splitlines()), "Cannot write")
    assert contents(tmp_path) == before
    assert os.listdir(tmp_path) == ["float"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda xml: os.truncate(xml.with_suffix(".bin"), 1000),
            "model.bin, which holds the weights of model.xml, is cut short",
        ),
        (lambda xml: os.truncate(xml.with_suffix(".bin"), 0), "is cut short"),
        (lambda xml: xml.with_suffix(".bin").unlink(), "model.bin, which holds the weights of model.xml, is missing"),
        (lambda xml: os.truncate(xml, 500), "cannot read"),
        (lambda xml: xml.write_text("hello"), "it is damaged, or not one of"),
        (lambda xml: xml.unlink(), "There is no file or folder"),
    ],
)
@pytest.mark.windows
def test_a_damaged_input_gives_one_line(cli, source, tmp_path, damage, message):
    damage(source)
    fails(cli("compress", source, "-o", tmp_path / "out"), message)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--device TPU", "no device 'TPU' here. Present: CPU"),
        ("--mode int4", "Valid values"),
        ("--weight-format fp8", "Valid values: int8, int4, nf4"),
        ("--weight-format fp16 --group-size 32", "fp16 rounds no weight, so --group-size cannot"),
        ("--weight-format fp16 --sym", "fp16 rounds no weight, so --sym cannot"),
        ("--weight-format fp32 --dataset a.txt", "fp32 rounds no weight, so --dataset cannot"),
        ("--weight-format fp16 --dry-run", "nothing to plan"),
        ("--exporter onnx", "Valid values: direct, optimum"),
        ("--exporter direct --isolated-export", "Give one"),
        ("--subfolder ../other", "must lie inside"),
        ("--mode int4_sym --sym", "one or the other"),
        ("--group-size many", "invalid int value"),
        ("--rule layer", "PATTERN=MODE"),
        ("--dry-run --evaluate", "cannot go with it"),
        ("--evaluate --dataset missing.txt", "no file or folder missing.txt"),
        ("--evaluate --tokens 1", "at least 2"),
        ("--plan missing.json", "Cannot read missing.json"),
        ("--colour", "unrecognized arguments"),
    ],
)
def test_bad_flags_are_refused_before_an_export_starts(cli, tmp_path, monkeypatch, flags, message):
    monkeypatch.setattr("wcompress.sources.open.model_and_adapter", None)
    fails(cli("compress", "someone/some-model", "-o", tmp_path / "out", *flags.split()), message)


def test_a_folder_with_no_model_or_several(cli, source, tmp_path):
    fails(cli("inspect", tmp_path), "holds no model")
    assert cli("inspect", source.parent)[0] == 0
    ov.save_model(stack(), source.with_name("other.xml"))
    fails(cli("inspect", source.parent), "several models (model.xml, other.xml)")


def test_a_compressed_model_is_copied_with_a_warning_and_its_config(cli, source, tmp_path):
    cli("compress", source, "-o", tmp_path / "a", "--mode", "int4_sym")
    status, _, err = cli("compress", tmp_path / "a", "-o", tmp_path / "b", "--mode", "int8_asym")
    assert (status, err) == (
        0,
        ["wcompress: warning: 5 of the model's 5 weights are already compressed, and are left alone."],
    )
    assert contents(tmp_path / "b")["openvino_config.json"] == contents(tmp_path / "a")["openvino_config.json"]
    assert fingerprint(CORE.read_model(tmp_path / "b/openvino_model.xml")) == fingerprint(
        CORE.read_model(tmp_path / "a/openvino_model.xml")
    )


def test_progress_shows_on_a_terminal(source, tmp_path):
    reader, writer = os.openpty()
    command = [*COMMAND, "compress", source, "-o", tmp_path / "out", "--json"]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=writer, env={**os.environ, "TERM": "xterm"}, check=True
    )
    assert b"Compressing" in os.read(reader, 1 << 16)
    assert json.loads(done.stdout)["backend"] == "native"
    os.close(reader)
    os.close(writer)


def imports_of(*arguments):
    lines = subprocess.run(
        [sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=True
    ).stderr
    return {line.rpartition("|")[2].strip() for line in lines.splitlines()}


def test_help_imports_nothing_heavy_and_compressing_loads_no_extra(source, tmp_path):
    assert not imports_of("-m", "wcompress", "compress", "--help") & {"numpy", "openvino", "rich"}
    extras = {"torch", "transformers", "optimum", "nncf", "openvino_telemetry.main"}
    assert not imports_of("-m", "wcompress", "compress", source, "-o", tmp_path / "out", "--mode", "int4_asym") & extras
    assert not imports_of("-c", "from wcompress import *") & (extras - {"openvino_telemetry.main"})


def test_bench_compares_every_contender_with_the_reference(cli, cli_json):
    flags = ["bench", "--shapes", "64x256", "8X128", "--dtypes", "fp16", "bf16", "--repeats", "1"]
    rows = cli_json(*flags, "--only", "native", "openvino", "openvino INT8_OUTPUT=0", "torch", "numpy-whole", "nncf")[
        "rows"
    ]
    assert len(rows) == 6 * 6
    assert all(row["same_bytes"] and min(row["first_ms"], row["warm_ms"], row["read_ms"]) > 0 for row in rows)
    assert "compress_decompress_with_scale" in cli(*flags, "--only", "numpy")[1]
    fails(cli(*flags, "--only", "cupy"), "no contender 'cupy'")


def test_bench_notices_wrong_bytes(cli_json, monkeypatch):
    from wcompress.primitives.backends.native import NativeBackend

    monkeypatch.setattr(NativeBackend, "run", lambda self, job: job.result.fill(1) or job.scale.fill(1) or True)
    rows = cli_json("bench", "--shapes", "8x128", "--dtypes", "fp16", "--repeats", "1", "--only", "native")["rows"]
    assert not np.any([row["same_bytes"] for row in rows])


@pytest.mark.slow
def test_bench_on_a_model(cli_json, source):
    rows = cli_json("bench", "--model", source, "--only", "native", "nncf", "--repeats", "1")["rows"]
    assert [row["contender"] for row in rows] == ["native", "nncf"]
    assert rows[0]["file_mb"] == rows[1]["file_mb"]
    assert rows[0]["times_as_fast_as_nncf"] == rows[1]["compress_s"] / rows[0]["compress_s"]
    assert all(0 < row["compress_s"] < row["file_to_file_s"] and row["peak_mb"] > 10 for row in rows)


def test_bench_finds_the_serial_share_by_amdahls_law(cli):
    from wcompress.bench.scaling import scaling_row

    row = scaling_row("fast", alone=10, together=4, threads=4)
    assert (row["serial_share"], row["projected_8_cores_s"]) == pytest.approx((0.2, 3))
    fails(cli("bench", "--scaling"), "--scaling needs --model")


@pytest.mark.slow
def test_bench_of_scaling(cli_json, source):
    (row,) = cli_json("bench", "--model", source, "--scaling", "--only", "fast", "--threads", "2", "--repeats", "1")[
        "rows"
    ]
    assert min(row["one_thread_s"], row["all_threads_s"], row["projected_16_cores_s"]) > 0


@pytest.mark.slow
def test_bench_of_accuracy(cli_json, exported, tmp_path):
    (tmp_path / "text.txt").write_text("The model is judged on this short text. " * 20)
    flags = ["--accuracy", "--eval-dataset", tmp_path / "text.txt", "--only", "fast", "balanced", "nncf"]
    fast, balanced, peer = cli_json("bench", "--model", exported("qwen3"), *flags)["rows"]
    assert 0 < balanced["kl"] < fast["kl"] == peer["kl"]


@pytest.mark.slow
def test_auto_round_is_judged_on_the_same_grid(cli_json, exported, tmp_path, monkeypatch):
    from ..checkpoints import write_checkpoint  # which needs Torch, as the Windows tests here must not

    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")  # compiling would take most of the time
    monkeypatch.setattr("wcompress.bench.accuracy._SAMPLES", 8)
    monkeypatch.setattr("wcompress.bench.accuracy._TOKENS", 16)
    (text := tmp_path / "text.txt").write_text("The model is fitted to this short text, and judged on it. " * 20)
    flags = ["--accuracy", "--dataset", text, "--eval-dataset", text, "--only", "fast", "auto-round"]
    flags += ["--checkpoint", write_checkpoint("qwen3", tmp_path / "checkpoint")]
    fast, peer = cli_json("bench", "--model", exported("qwen3"), *flags)["rows"]
    assert (0 < peer["kl"] < fast["kl"], peer["file_mb"]) == (True, pytest.approx(fast["file_mb"], rel=0.01))


def test_a_name_that_the_locale_cannot_spell(tmp_path):
    model = stack()
    next(node for node in model.get_ops() if node.friendly_name == "embedding").set_friendly_name("größe")
    ov.save_model(model, tmp_path / "model.xml")
    command, environment = [*COMMAND, "inspect", tmp_path / "model.xml"], os.environ | {"PYTHONIOENCODING": "ascii"}
    assert rb"gr\xf6\xdfe" in subprocess.run(command, env=environment, capture_output=True, check=True).stdout
