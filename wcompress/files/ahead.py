"""Reads files into the system's cache while other work keeps the disk idle."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_RUN = 1 << 20
_SHARE = 0.75  # of the free memory; any more would push out what was read first


@contextmanager
def reading_ahead(files: Iterable[Path]) -> Iterator[None]:
    import psutil

    stop = threading.Event()

    def read() -> None:
        room, buffer = _SHARE * psutil.virtual_memory().available, bytearray(_RUN)
        for path in files:
            with suppress(OSError), path.open("rb", buffering=0) as file:  # whoever needs the file will say why not
                while room > 0 and not stop.is_set() and file.readinto(buffer):
                    room -= _RUN

    thread = threading.Thread(target=read)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
