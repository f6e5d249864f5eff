"""The coders' loops: in C where that was built, and otherwise in plain Python."""

from functools import cache
from types import ModuleType

from ..errors import warn
from ..extensions import load_extension


@cache
def kernels() -> ModuleType:
    if module := load_extension("_coders"):
        return module
    message = "The entropy coders were not built, so they are very slow. Install a C compiler, then wcompress again."
    warn(message)
    from . import reference

    return reference
