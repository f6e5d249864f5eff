"""The C code itself: its buffer checks, its NEON build under qemu-user, and a run under the sanitizers."""

import re
import runpy
import shutil
import subprocess
import tomllib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings

from wcompress.primitives.backends import native
from wcompress.primitives.engine import Engine
from wcompress.primitives.errors import NonFiniteError

from .cases import DTYPES, MODES, NARROW, REFERENCE, TABLES, case_of, cases, searched, swept, weight_of

ROOT = Path(__file__).parents[2]


class Driver(native.NativeBackend):
    """The kernels in a program of their own."""

    def __init__(self, process):
        self.process = process

    def send(self, settings, *arrays):
        self.process.stdin.write(np.int64([*settings, *[0] * (10 - len(settings))]).tobytes())
        for array in arrays:
            self.process.stdin.write(np.int64(array.nbytes).tobytes() + array.tobytes())
        self.process.stdin.flush()

    def receive(self, *arrays):
        for array in arrays:
            array[...] = np.frombuffer(self.process.stdout.read(array.nbytes), array.dtype).reshape(array.shape)

    def run(self, job):
        outputs = [job.scale, np.zeros(0, np.uint8) if job.zero_point is None else job.zero_point, job.result]
        self.send(*native.kernel_arguments(job), job.groups, *outputs)
        finite = self.process.stdout.read(1)
        assert finite, "the driver died"
        self.receive(*outputs)
        return finite == b"\1"

    def _search(self, settings, *buffers):
        self.send((-1, *settings[:6]), np.float32(settings[6:]), *buffers)
        self.receive(*buffers[5:])

    def sweep(self, job):
        settings, *buffers = native.sweep_arguments(job)
        self.send((-2, *settings), *buffers)
        self.receive(job.errors, job.steps)
        return True


def build(compiler, flags, program):
    """With the package's own sources and flags."""
    extension = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["ext-modules"][0]
    sources = [source for source in extension["sources"] if not source.endswith("module.c")]
    own_flags = runpy.run_path(str(ROOT / "setup.py"))["GCC_FLAGS"]
    command = [compiler, *own_flags, *flags, "-Wall", "-Wvla", "-Werror", "-pedantic-errors", "-Iprimitives/csrc"]
    subprocess.run([*command, *sources, "tests/primitives/driver.c", "-lm", "-o", program], cwd=ROOT, check=True)


def check_program(command):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        engine = Engine(Driver(process))

        @settings(max_examples=250)
        @given(cases((*MODES, *NARROW, *TABLES)))
        def check(case):
            assert case.run(engine) == case.run(REFERENCE)

        check()
        for mode in ("int4_asym", "int3_sym", "int8_asym", "nf4", "fp8_e4m3"):
            assert searched(engine, mode, (5, 210), 70) == searched(REFERENCE, mode, (5, 210), 70)
            assert swept(engine, mode) == swept(REFERENCE, mode)
        for dtype in DTYPES:
            for axis, bad in ((0, np.nan), (1, -np.inf)):
                weight = weight_of("gaussian", (40, 70), dtype)
                weight[33, 66] = bad
                with pytest.raises(NonFiniteError):
                    case_of(weight, "int4_asym", axis, None).run(engine)
    assert process.returncode == 0


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")),
    reason="needs gcc-aarch64-linux-gnu and qemu-user",
)
def test_the_neon_build_gives_the_same_bytes(tmp_path):
    build("aarch64-linux-gnu-gcc", ["-static"], tmp_path / "driver")
    check_program(["qemu-aarch64", tmp_path / "driver", "neon"])


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
@pytest.mark.slow
def test_the_sanitizers_find_nothing(tmp_path):
    flags = ["-O1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    build("gcc", flags, tmp_path / "driver")
    for name in native.instruction_sets():
        check_program([tmp_path / "driver", name])


def test_only_one_header_knows_the_compiler():
    of_one_compiler = re.compile(r"\b__\w+|\b_[A-Z]\w+|#\s*pragma|\btypeof\b")
    intrinsic = re.compile(r"__m\d+i?|__mmask\d+|_(MM|CMP)_\w+")
    files = [file for file in (ROOT / "primitives/csrc").rglob("*.[ch]") if file.name != "compiler.h"]
    words = {word for file in files for word in of_one_compiler.findall(file.read_text())}
    assert "__m512" in words
    assert [word for word in words if not intrinsic.fullmatch(word)] == []


def call(name="portable", shape=(2, 8, 1), part=0, **changed):
    buffers = {
        "table": b"",
        "groups": bytes(64),
        "scale": bytearray(8),
        "zero_point": bytearray(2),
        "result": bytearray(8),
    }
    return native.extension().run(name, (0, 4, 0, 1, 0, 0, 11, *shape), *(buffers | changed).values(), part, 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"groups": bytes(60)}, "weight's buffer"),
        ({"scale": bytearray(4)}, "scale's buffer"),
        ({"zero_point": bytearray(1)}, "zero point's buffer"),
        ({"result": bytearray(9)}, "result's buffer"),
        ({"table": bytes(65544)}, "no zero points"),
        ({"scale": bytes(8)}, "read-only"),
        ({"shape": (2**62, 2**3, 1)}, "too large"),
        ({"shape": (-2, -8, 1)}, "too large"),
        ({"shape": (0, 8, 1)}, "empty"),
        ({"name": "sse"}, "instruction set"),
        ({"part": 1}, "no such part"),
    ],
)
def test_every_buffer_and_setting_is_checked(change, message):
    assert call() is True
    with pytest.raises(ValueError, match=message):
        call(**change)


def test_no_openmp_runtime_is_linked():
    library = Path(native.extension().__file__).read_bytes()
    assert b"PyInit__native" in library
    assert not any(name in library for name in (b"libgomp", b"libomp", b"libiomp"))
