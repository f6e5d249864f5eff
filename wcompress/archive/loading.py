"""A model or one tensor, straight from an archive into memory."""

from pathlib import Path
from typing import Any

import openvino as ov
from numpy.typing import NDArray

from ..ir.files import is_tokenizer, last_line
from ..ir.guards import is_refusal_of_the_bit_order, with_bit_order_unchecked
from ..ir.three_bits import repacked
from ..primitives.backends.openvino.devices import core
from ..primitives.errors import WcompressError
from .ir import MAX_XML_BYTES
from .reader import Reader, open_archive


def read_model(archive: str | Path, file: str | None = None, *, threads: int | None = None) -> ov.Model:
    """The model in a .wcz archive, with no temporary file. If there are several, `file` names the .xml of one."""
    with open_archive(archive, threads) as reader:
        xml, weights_name = _model_files(reader, file)
        if (xml_size := reader.files[xml].size) > MAX_XML_BYTES:
            raise WcompressError(f"{xml} in {archive} is larger than the limit of {MAX_XML_BYTES >> 20} MiB.")
        text = reader.read(xml, 0, xml_size).tobytes()
        size = reader.files[weights_name].size if weights_name else 0
        reader.check_memory(size)
        weights = ov.Tensor(ov.Type.u8, [size])  # the model keeps it
        if weights_name:
            reader.read_into(weights_name, 0, weights.data)
    try:
        return repacked(_read(text, weights), just_read=True)
    except RuntimeError as error:
        raise WcompressError(f"OpenVINO cannot read {xml} in {archive}: {last_line(error)}.") from None


def _read(xml: bytes, weights: ov.Tensor) -> ov.Model:
    try:
        return core().read_model(xml, weights)
    except RuntimeError as error:
        if not is_refusal_of_the_bit_order(error):
            raise
    return core().read_model(with_bit_order_unchecked(xml), weights)


def _model_files(reader: Reader, wanted: str | None) -> tuple[str, str | None]:
    bins = {name[:-4]: name for name in reader.files if name.lower().endswith(".bin")}
    pairs = {name: bins.get(name[:-4]) for name in reader.files if name.lower().endswith(".xml")}
    if not pairs:
        raise WcompressError(f"{reader.label} holds no OpenVINO IR. Unpack it, or use read_tensor.")
    if wanted is None:
        models = [name for name in pairs if pairs[name] and not is_tokenizer(Path(name))] or list(pairs)
        if len(models) > 1:
            raise WcompressError(f"{reader.label} holds several models ({', '.join(models)}). Name one with `file`.")
        wanted = models[0]
    if wanted not in pairs:
        raise WcompressError(f"{reader.label} holds no model {wanted!r}. Present: {', '.join(pairs)}.")
    return wanted, pairs[wanted]


def read_tensor(archive: str | Path, name: str, file: str | None = None, *, threads: int | None = None) -> NDArray[Any]:
    """One tensor, from its own chunks alone. A type that NumPy cannot hold, such as u4, comes as its packed bytes."""
    with open_archive(archive, threads) as reader:
        return reader.tensor(name, file)
