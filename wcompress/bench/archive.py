"""The size of an archive and the time to make and to decode it, beside zstd, xz and ZipNN.

Every contender gets the same threads, and goes from memory to fresh memory.
"""

import io
import lzma
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import xxhash
import zstandard

from ..archive.pieces import Source
from ..archive.reader import Reader, read_memory
from ..archive.sources import listed
from ..archive.streams import CODERS
from ..archive.writer import write_archive
from ..primitives.coders.tables import Bytes
from ..primitives.errors import WcompressError
from ..primitives.parallel import in_order
from ..system.terminal import progress
from .results import Results, Settings, machine, selected

_BLOCK = 24 << 20  # what `xz -6 -T` gives each thread
_ZIPNN_TYPES = {"bf16": "bfloat16", "f16": "float16", "f32": "float32"}

Blocks = list[Any]


class Contender(NamedTuple):
    encode: Callable[[], Blocks]
    decode: Callable[[Any], Any]  # one block


def bench_archive(model: Path, settings: Settings) -> Results:
    only, threads, repeats = settings.only, settings.threads, settings.repeats
    source, data = _weights(model)
    present = dict(_contenders(source, data, threads, wants_zipnn=only is None or "zipnn" in only))
    names = selected(present, settings.only)
    coded, expected = {}, _digest([data])
    rows: dict[str, dict[str, Any]] = {}
    times: dict[str, list[float]] = {name: [] for name in names}
    with progress("Timing", (repeats + 1) * len(names)) as advance:
        for name in names:
            started = time.perf_counter()
            coded[name] = present[name].encode()
            seconds, size = time.perf_counter() - started, sum(map(len, coded[name]))
            rows[name] = {"contender": name, "bytes": size, "percent": 100 * size / len(data), "encode_s": seconds}
            advance(1)
        for _ in range(repeats):  # in turns, so that a slow minute falls on all alike
            for name in names:
                started = time.perf_counter()
                blocks = list(in_order(present[name].decode, coded[name], min(threads, len(coded[name]))))
                times[name].append(time.perf_counter() - started)
                rows[name]["exact"] = rows[name].get("exact", True) and _digest(blocks) == expected
                del blocks
                advance(1)
    for name, row in rows.items():
        row["decode_s"] = statistics.median(times[name])
        if "zipnn" in rows:
            row["times_as_fast_as_zipnn"] = statistics.median(times["zipnn"]) / row["decode_s"]
    versions = {"zstandard": zstandard.__version__} | ({"zipnn": metadata.version("zipnn")} if "zipnn" in rows else {})
    return Results({**machine(threads), **versions, "bytes": len(data), "repeats": repeats}, list(rows.values()))


def _digest(blocks: Blocks) -> bytes:
    state = xxhash.xxh3_128()
    for block in blocks:
        state.update(block)
    return state.digest()


def _weights(model: Path) -> tuple[Source, bytes]:
    """The model's largest file, in memory."""
    with listed(model) as listing:
        source = max(listing.sources, key=lambda source: source.size)
        data = source.read(0, source.size).tobytes()
    if not data:
        raise WcompressError(f"{model} holds no bytes to code.")
    return replace(source, read=read_memory(data)), data


def _contenders(source: Source, data: bytes, threads: int, wants_zipnn: bool) -> Iterator[tuple[str, Contender]]:
    def pack(coder: str) -> Blocks:
        archive = io.BytesIO()
        write_archive(archive, [source], [], coder, threads)
        return [archive.getvalue()]

    def unpack(archive: bytes) -> Bytes:
        return Reader(read_memory(archive), len(archive), "The archive", threads).read(source.name, 0, source.size)

    def in_blocks(compress: Callable[[memoryview], bytes]) -> Blocks:
        blocks = [memoryview(data)[start : start + _BLOCK] for start in range(0, len(data), _BLOCK)]
        return list(in_order(compress, blocks, threads))

    for coder in CODERS:
        yield coder, Contender(partial(pack, coder), unpack)
    main_type = max(source.tensors, key=lambda tensor: tensor.size).type if source.tensors else ""
    if wants_zipnn and main_type in _ZIPNN_TYPES and find_spec("zipnn"):
        from zipnn import ZipNN

        peer = ZipNN(bytearray_dtype=_ZIPNN_TYPES[main_type], threads=threads)
        copy = bytearray(data)  # it alters its input
        yield "zipnn", Contender(lambda: [peer.compress(copy)], peer.decompress)
    yield "zstd", Contender(partial(in_blocks, partial(zstandard.compress, level=9)), zstandard.decompress)
    yield "xz", Contender(partial(in_blocks, lzma.compress), lzma.decompress)
