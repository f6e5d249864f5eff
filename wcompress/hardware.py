"""What each kind of device runs well. docs/compressing.md gives the sources."""

from dataclasses import dataclass

from .primitives.formats import Scheme


@dataclass(frozen=True)
class Hardware:
    name: str
    default_mode: str = "int8_asym"
    symmetric_only: bool = False
    group_multiple: int = 16
    group_sizes: tuple[int, ...] = (128, 64, 32, 16)  # in order of preference

    def objection(self, scheme: Scheme) -> str | None:
        if self.symmetric_only and not scheme.format.symmetric:
            return f"The {self.name.upper()} cannot run {scheme.format.name}. Use a symmetric mode."
        if (scheme.group_size or 0) % self.group_multiple:
            return (
                f"The {self.name.upper()} has no fast kernel for groups of {scheme.group_size}, and may refuse them "
                f"or expand them to float. Use a multiple of {self.group_multiple}."
            )
        return None


CPU = Hardware("cpu")
HARDWARE = {
    hardware.name: hardware
    for hardware in (
        CPU,
        Hardware("gpu", group_multiple=32, group_sizes=(128, 64, 32)),
        Hardware("npu", "int4_sym", symmetric_only=True, group_multiple=32, group_sizes=(128, 64, 32)),
    )
}
