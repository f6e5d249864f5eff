"""Builds a C extension with the address and undefined-behaviour sanitizers."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
needs_sanitizers = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs gcc on Linux")


def sanitized(name, folder):
    """Writes `name`.so to the folder. Returns the environment in which Python can load it."""
    modules = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["ext-modules"]
    sources = next(module["sources"] for module in modules if module["name"].endswith(f".{name}"))
    checks = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all", "-Wall", "-Werror"]
    command = ["gcc", "-O1", "-g", "-shared", "-fPIC", *checks, "-I", sysconfig.get_path("include"), *sources, "-lm"]
    subprocess.run([*command, "-o", folder / f"{name}.so"], cwd=ROOT, check=True)
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    return os.environ | {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0", "PYTHONMALLOC": "malloc"}
