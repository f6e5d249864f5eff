"""Archives that are cut, altered or made to do harm."""

import json
import os
import re
import shutil
import struct
import subprocess
import sys

import pytest
import zstandard

import wcompress
from wcompress import WcompressError

from ..sanitizers import ROOT, needs_sanitizers, sanitized
from .fuzz import GOLDEN, parts_of, sealed

GOOD = GOLDEN.read_bytes()


@pytest.fixture
def refused(tmp_path):
    def check(data, message):
        (tmp_path / "bad.wcz").write_bytes(data)
        with pytest.raises(WcompressError, match=message) as error:
            wcompress.unpack(tmp_path / "bad.wcz", tmp_path / "out")
        assert "bad.wcz" in str(error.value)
        assert os.listdir(tmp_path) == ["bad.wcz"]
        return str(error.value)

    return check


def flipped(place):
    return GOOD[:place] + bytes([GOOD[place] ^ 16]) + GOOD[place:][1:]


def of_one_chunk(stored, size, copies=1):
    file = {"name": "m.bin", "chunks": [[size, len(stored), "0" * 16, None]] * copies, "tensors": []}
    return stored * copies, {"files": [file], "empty_folders": []}


def test_damage_is_named_by_its_place(refused):
    refused(b"", "cut short: it ends at byte 0, in its header")
    refused(GOOD[:5000], f"cut short: it ends at byte 5,000, and its header says {len(GOOD):,}")
    refused(GOOD + b"\n", "has bytes after its index")
    refused(GOOD.replace(b"\r\n", b"\n"), "not a .wcz archive")
    refused(flipped(-9), "its index .* The checksum does not match")
    refused(sealed(*parts_of(GOOD), version=2), "format version 2 .* Upgrade wcompress")
    message = refused(flipped(7000), r"chunk \d+ of openvino_model.bin, which holds groups\.")
    first, last = (int(text.replace(",", "")) for text in re.search(r"bytes (\S+) to (\S+):", message).groups())
    assert first <= 7000 < last


def test_one_tensor_is_read_past_damage_to_another(tmp_path):
    (tmp_path / "a.wcz").write_bytes(flipped(7000))
    assert wcompress.read_tensor(tmp_path / "a.wcz", "rows").tolist() == wcompress.read_tensor(GOLDEN, "rows").tolist()
    for read in (wcompress.verify, wcompress.read_model, lambda path: wcompress.read_tensor(path, "groups")):
        with pytest.raises(WcompressError, match="which holds groups"):
            read(tmp_path / "a.wcz")


@pytest.mark.parametrize("name", ["../x", "a/../../x", "{root}/x", "..\\x", "C:x", "a/.. /x", "", ".", "a//b", "a\0b"])
def test_no_name_leads_outside_the_output(refused, tmp_path, name):
    name = name.format(root=tmp_path)
    for files, folders in (([{"name": name, "chunks": [], "tensors": []}], []), ([], [name])):
        refused(sealed(b"", {"files": files, "empty_folders": folders}), "could lead outside|holds a backslash")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a", "a"], "'a' is used twice"),
        (["a/b", "a.b", "a"], "'a' is used twice"),
        (["a/" * 32 + "a"], "past the limits"),
        (["é" * 513], "past the limits"),
        (["a"] * 100_001, "at most 100,000"),
    ],
)
def test_names_must_be_distinct_and_within_limits(refused, names, message):
    refused(sealed(b"", {"files": [], "empty_folders": names}), message)


def test_sizes_are_checked_before_they_are_allocated(refused):
    constant = struct.pack("<BIBIB", 0, 8, 1, 1, 0)
    refused(sealed(*of_one_chunk(constant, 2**40)), r"<= 1048576 - at `\$.files\[0\].chunks\[0\]")
    refused(GOOD[:24] + struct.pack("<I", 2**31) + GOOD[28:], "past its limit of 64 MiB")
    refused(sealed(*of_one_chunk(struct.pack("<BI", 2, 2**31), 100)), "No model of 100 bytes")
    frame = zstandard.compress(bytes(10_000_000))
    refused(sealed(*of_one_chunk(struct.pack("<BIBI", 0, 8, 4, len(frame)) + frame, 100)), "not a zstd frame of 100")
    refused(sealed(b"", b'{"files":' + b"[" * 100_000), "its index")


def test_a_small_archive_cannot_fill_the_disk_or_the_memory(refused, tmp_path, monkeypatch):
    chunks, index = of_one_chunk(struct.pack("<BIBIB", 0, 8, 1, 1, 0), 2**20, copies=5000)
    index["files"].append({"name": "m.xml", "chunks": [], "tensors": []})
    usage = shutil.disk_usage(tmp_path)._replace(free=10**9)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    refused(sealed(chunks, index), "takes 5.2 GB, and 1.0 GB are free")
    monkeypatch.setattr("wcompress.archive.reader.total_memory", lambda: 2**30)
    with pytest.raises(WcompressError, match=r"takes 5\.2 GB, and memory is 1\.1 GB"):
        wcompress.read_model(tmp_path / "bad.wcz")


@pytest.mark.parametrize(("field", "value"), [(0, "itself"), (0, 999), (1, 10**9), (5, 2**40), (6, 2**40)])
def test_zero_points_must_be_where_the_index_says(refused, field, value):
    chunks, index = parts_of(GOOD)
    file = next(file for file in index["files"] if file["name"].endswith(".bin"))
    number, chunk = next((number, chunk) for number, chunk in enumerate(file["chunks"]) if chunk[3])
    chunk[3][field] = number if value == "itself" else value
    refused(sealed(chunks, index), f"Chunk {number} of openvino_model.bin has no zero points where it says")


@needs_sanitizers
def test_fuzzing_under_the_sanitizers_finds_nothing(tmp_path):
    environment, library = sanitized("_coders", tmp_path), tmp_path / "_coders.so"
    command = [sys.executable, "-m", "tests.archive.fuzz", os.environ.get("FUZZ_RUNS", "1000"), "0", library]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    outcomes = json.loads(done.stdout)
    assert min(outcomes["archives"]["refused"], outcomes["streams"]["refused"], outcomes["streams"]["decoded"]) > 100
