"""Which of the processor's units multiplies matrices. csrc/products/products.h has their methods."""

from functools import cache
from types import ModuleType

from .extensions import load_extension
from .toggles import allows_instructions

ROUGH_UNIT = "amx"  # which rounds to bf16. The others all give the same bits, to f16's precision.


@cache
def kernels() -> ModuleType | None:
    """None if there is no unit. NumPy's BLAS then serves."""
    module = load_extension("_products")
    return module if module and module.units() else None


@cache
def units() -> list[str]:
    """Fastest first."""
    module = kernels()
    return list(filter(allows_instructions, module.units())) if module else []


def unit_for(rough: bool) -> str | None:
    return next((unit for unit in units() if rough or unit != ROUGH_UNIT), None)
