"""Writes a compressed model as a folder that optimum-intel and OpenVINO GenAI load."""

import json
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import openvino as ov

from ..core.report import Report
from ..core.solution import WeightStore
from ..core.weight import KEEP
from ..frameworks.optimum_config import config_of
from ..ir.destination import Destination
from ..ir.files import ModelFiles, last_line
from ..ir.ownership import RECORD
from ..ir.streamed import save_ir, save_onto
from ..primitives.errors import WcompressError
from ..system.atomic import staged_folder
from .paths import remove_paths_from_info

T = TypeVar("T")


def write_folder(
    destination: Destination,
    source: ModelFiles,
    copied: Mapping[str, Path],
    parts: Mapping[str, ov.Model],
    report: Report,
    finish: Callable[[ModelFiles], T],
    store: WeightStore | None = None,
    save: Callable[[ov.Model, Path], object] = save_ir,
) -> tuple[ModelFiles, T]:
    """`finish` may add to the folder before it takes its place, and its result is returned too.

    `copied` has the files to copy, by their names in the output. A part whose weights are on `store` is used up.
    """
    names = {part: _name_in_output(source, file) for part, file in source.parts.items()}
    output = destination.path
    with staged_folder(output, destination.make_way) as draft:
        for name, file in copied.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, draft / name)
        for part, model in parts.items():
            remove_paths_from_info(model)
            (draft / names[part]).parent.mkdir(exist_ok=True)
            try:
                if store is not None and part in store.bins:
                    save_onto(model, draft / names[part], store.bins[part])
                else:
                    save(model, draft / names[part])
            except RuntimeError as error:
                free = shutil.disk_usage(draft).free // 1_000_000
                raise WcompressError(f"Cannot write {output} ({free} MB free): {last_line(error)}.") from None
        if fields := config_of(report.weights):
            config = {"dtype": fields["dtype"], "quantization_config": fields}
            text = json.dumps(config, indent=2) + "\n"
            (draft / "openvino_config.json").write_text(text, encoding="utf-8", newline="\n")
        elif any(weight.mode != KEEP for weight in report.weights):  # the original's would be untrue
            (draft / "openvino_config.json").unlink(missing_ok=True)
        finished = finish(ModelFiles({part: draft / name for part, name in names.items()}, draft))
    return ModelFiles({part: output / name for part, name in names.items()}, output), finished


def written_names(source: ModelFiles) -> set[str]:
    """Of the files that a run makes itself, and so never copies."""
    graphs = [_name_in_output(source, file) for file in source.parts.values()]
    return {RECORD, *(graph.with_suffix(end).as_posix() for graph in graphs for end in (".xml", ".bin"))}


def _name_in_output(source: ModelFiles, file: Path) -> Path:
    if source.folder is not None and file.name.startswith("openvino_") and file.suffix == ".xml":
        return file.relative_to(source.folder)
    return Path("openvino_model.xml")
