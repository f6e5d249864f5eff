"""optimum-cli's names for what the weights become."""

from collections.abc import Sequence

from ..core.hardware import hardware_for
from ..primitives.errors import WcompressError, one_of
from ..primitives.formats import FORMATS

FLOAT_FORMATS = {"fp16": "float16", "fp32": "float32"}
_NAMES = ("int8", "int4", *(name for name, fmt in FORMATS.items() if fmt.table is not None), *FLOAT_FORMATS)


def mode_of(weight_format: str | None, symmetric: bool, for_device: str | Sequence[str] | None) -> str:
    """A mode, or one of `FLOAT_FORMATS`. With no format, the width is the device's default."""
    hardware = hardware_for(for_device)
    default = hardware.default_mode.partition("_")[0]
    name = one_of(default if weight_format is None else weight_format, _NAMES, "`weight_format`")
    if name in FLOAT_FORMATS and symmetric:
        raise WcompressError(f"`weight_format` {name} rounds no weight, so `sym` cannot go with it.")
    if name in FLOAT_FORMATS or name in FORMATS:  # a table is symmetric already
        return name
    return f"{name}_{'sym' if symmetric or hardware.symmetric_only else 'asym'}"
