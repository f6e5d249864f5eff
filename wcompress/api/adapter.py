"""Converts an adapter's files for a compressed model's."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openvino as ov

from ..adapters.convert import converted_lora
from ..adapters.drafts import fit_draft, is_eagle_draft
from ..adapters.files import check_lora_output, read_lora, write_lora
from ..adapters.layers import Layers
from ..frameworks.openvino.target import LANGUAGE_PART
from ..ir.companions import companions
from ..ir.destination import Destination
from ..ir.streamed import save_ir
from ..output.paths import remove_paths, remove_paths_from_info
from ..primitives.errors import WcompressError
from ..sources.request import SourceRequest
from ..system.atomic import staged_folder
from .open import open_source

_LAYERS_OF_A_DRAFT = 2  # that read the model's values


@dataclass(frozen=True)
class Converted:
    output: Path
    layers: int
    changed_layers: int

    def to_dict(self) -> dict[str, Any]:
        return {"output": str(self.output), "layers": self.layers, "changed_layers": self.changed_layers}

    def __str__(self) -> str:
        if not self.changed_layers:
            return f"Wrote {self.output}. The model leaves the adapter's {self.layers} layers as they were."
        return f"Wrote {self.output}, with {self.changed_layers} of the adapter's {self.layers} layers converted."


def convert_adapter(adapter: Path, model: Path, output: Path, force: bool, trust_remote_code: bool) -> Converted:
    if is_eagle_draft(adapter):
        return _convert_draft(adapter, model, Destination(output, force, adapter, [model]), trust_remote_code)
    lora = read_lora(adapter)
    check_lora_output(output, lora, force)
    with _parts_of(model) as parts:
        converted, layers = converted_lora(lora, Layers(parts))
    write_lora(output, converted, model.resolve().name, force)
    return Converted(output, len(layers), sum(bool(layer.steps) for layer in layers))


def _convert_draft(folder: Path, model: Path, destination: Destination, trust_remote_code: bool) -> Converted:
    destination.check()
    request = SourceRequest.checked(folder, {"trust_remote_code": trust_remote_code})
    with _parts_of(model) as parts, open_source(request) as source:
        draft = source.files.read()[""]
        changed = fit_draft(draft, parts.get(LANGUAGE_PART) or parts[""], model.resolve().name)
        remove_paths_from_info(draft)
        with staged_folder(destination.path, destination.make_way) as staged:
            for name, file in companions(source.files).items():
                (staged / name).parent.mkdir(parents=True, exist_ok=True)
                remove_paths(shutil.copyfile(file, staged / name))
            save_ir(draft, staged / "openvino_model.xml")
    return Converted(destination.path, _LAYERS_OF_A_DRAFT, changed)


@contextmanager
def _parts_of(model: Path) -> Iterator[dict[str, ov.Model]]:
    # Anything else would be exported.
    if (model.is_file() and model.suffix.lower() != ".gguf") or any(model.glob("**/*.xml")):
        with open_source(SourceRequest.checked(model)) as source:
            parts = source.files.read()
            if any(part.has_rt_info("wcompress") for part in parts.values()):
                yield parts
                return
    raise WcompressError(f"{model} is not a model that wcompress has compressed. Give --for the output of compress.")
