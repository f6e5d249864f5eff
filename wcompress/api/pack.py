"""`pack`, which also takes a model that is on Hugging Face."""

import shutil
from pathlib import Path

import openvino as ov

from ..archive import packing
from ..archive.summary import ArchiveSummary
from ..primitives.errors import WcompressError
from ..sources.place import locate
from ..sources.request import SourceRequest
from ..system.leftovers import temporary_folder


def pack(
    model: str | Path | ov.Model,
    output: str | Path,
    *,
    coder: str = "auto",
    threads: int | None = None,
    force: bool = False,
    revision: str | None = None,
    subfolder: str | None = None,
) -> ArchiveSummary:
    """Writes a .wcz archive.

    An .xml file with its .bin, a folder, or a safetensors or GGUF file is restored byte for byte. So are the weights,
    configs and tokenizer of a Hugging Face id, for which `revision` and `subfolder` are as in `compress_checkpoint`.
    An `openvino.Model`, or any other file that OpenVINO reads, is stored as IR. `coder` is auto, huffman or ans.
    """
    if not isinstance(model, str | Path):
        if revision or subfolder:
            raise WcompressError("`revision` and `subfolder` are for a model that is named. Leave them out.")
        return packing.pack(model, output, coder, threads, force)
    source = SourceRequest.checked(model, {"revision": revision, "subfolder": subfolder})
    if isinstance(model, Path) or source.path.exists():
        return packing.pack(source.location, output, coder, threads, force)
    packing.check_archive_output(Path(output).expanduser(), None, force)
    place = locate(source.location, source.revision, source.subfolder).in_variant(None)
    with temporary_folder() as folder:
        for name, file in place.fetch_all().items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                (folder / name).symlink_to(file.resolve())
            except OSError:  # Windows lets few users make one
                shutil.copyfile(file, folder / name)
        return packing.pack(folder, output, coder, threads, force)
