"""Has a child process check and convert the tokenizer while this one works on the weights."""

import shutil
import subprocess
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import msgspec
import openvino as ov

from ...data.tokens import has_tokenizer
from ...ir.companions import TOKENIZER_IR
from ...ir.kinds import Kind, architecture_in, kind_of
from ...ir.loader_files import parts_of_a_pipeline, read_by_loaders
from ...ir.token_table import rows_of_the_token_table
from ...primitives.errors import WcompressError, warn
from ...system.children import child_process
from ...system.leftovers import temporary_folder
from ...system.pinned import patiently
from ..jobs import outcome_of

ORDER, FINDINGS = "order.json", "findings.json"
_MAY_CHANGE = ("tokenizer.json", "tokenizer_config.json", "generation_config.json", *TOKENIZER_IR)


class Order(msgspec.Struct, frozen=True):
    folder: str  # a copy of the tokenizer's files and the configs, which the child may change
    rows: int | None  # of the table that its tokens are looked up in
    generates: bool
    is_for_genai: bool  # GenAI has a pipeline for such a model
    reads_captions: bool  # in a diffusion pipeline
    has_ir: bool
    wants_ir: bool
    trust_remote_code: bool


class Findings(msgspec.Struct):
    notes: list[str] = []
    warnings: list[str] = []
    refusal: str | None = None
    has_no_ir: bool = False


def lacks_tokenizer_ir(folder: Path) -> bool:
    return has_tokenizer(folder) and not (folder / TOKENIZER_IR[0]).exists()


class TokenizerConversion(ExitStack):
    """The child lasts until the block ends, at the most."""

    def __init__(self, scratch: Path | None, wants_ir: bool = True) -> None:
        super().__init__()
        self._scratch, self._wants_ir = scratch, wants_ir
        self._child: tuple[subprocess.Popen[str], Path] | None = None
        self._orders: dict[str, Order] = {}  # by the tokenizer's place in the model's folder
        self._findings: list[Findings] | None = None

    def warm_up(self, converts: bool = True) -> None:
        """Most of the child's time goes on imports, which can begin before the tokenizer's files are there."""
        if self._child is None:
            work = self.enter_context(temporary_folder(self._scratch))
            process = child_process("wcompress.sources.tokenizer.process", str(work), str(converts and self._wants_ir))
            self._child = self.enter_context(process), work

    def begin(self, folder: Path | None, parts: Mapping[str, ov.Model], trust_remote_code: bool) -> None:
        places = _places_in(folder) if folder else []
        if folder is None or not places:
            self._child = None
            self.close()
            return
        self.warm_up(converts=False)
        assert self._child is not None
        for index, place in enumerate(places):
            copy = _copied(folder / place, self._child[1] / str(index), with_ir=self._wants_ir)
            self._orders[place] = Order(
                str(copy),
                rows=rows_of_the_token_table(_readers(parts, place)),
                generates=any(model.get_variables() for model in parts.values()) or kind_of(parts, folder) == Kind.CHAT,
                is_for_genai=bool(place) or kind_of(parts, folder) not in (Kind.IMAGE, Kind.OTHER),
                reads_captions=bool(place),
                has_ir=(copy / TOKENIZER_IR[0]).is_file(),
                wants_ir=self._wants_ir,
                trust_remote_code=trust_remote_code,
            )
        draft = self._child[1] / "draft"
        draft.write_bytes(msgspec.json.encode(list(self._orders.values())))
        patiently(lambda: draft.rename(draft.with_name(ORDER)))

    def wait(self) -> list[Findings]:
        """For what `begin` began. It raises if the folder would not read text as its source does."""
        if self._findings is None:
            self._findings = self._found() if self._child else []
            for refusal in filter(None, (each.refusal for each in self._findings)):
                raise WcompressError(refusal)
            for message in (message for each in self._findings for message in each.warnings):
                warn(message)
        return self._findings

    def add_to(self, output: Path) -> list[str]:
        """Puts the checked files in the place of those that were copied there. Returns notes for the summary."""
        for (place, order), findings in zip(self._orders.items(), self.wait(), strict=False):
            for name in _MAY_CHANGE:
                if name in TOKENIZER_IR and (findings.has_no_ir or not self._wants_ir):
                    (output / place / name).unlink(missing_ok=True)
                elif (file := Path(order.folder, name)).is_file():
                    shutil.copyfile(file, output / place / name)
        return [note for findings in self.wait() for note in findings.notes]

    def _found(self) -> list[Findings]:
        assert self._child is not None
        process, work = self._child
        if failure := outcome_of(process, "Checking the tokenizer").failure:
            way_out = " Pass `disable_convert_tokenizer` for a folder that only optimum-intel runs." * self._wants_ir
            raise WcompressError(f"The tokenizer could not be checked: {failure.rstrip('.')}.{way_out}")
        return msgspec.json.decode((work / FINDINGS).read_bytes(), type=list[Findings])


def _places_in(folder: Path) -> list[str]:
    """A CTC model reads no text, and its tokenizer only spells out letters."""
    places = [name for name in parts_of_a_pipeline(folder) if name.startswith("tokenizer")] or [""]
    return [place for place in places if has_tokenizer(folder / place) and "ForCTC" not in architecture_in(folder)]


def _readers(parts: Mapping[str, ov.Model], place: str) -> Mapping[str, ov.Model]:
    """In a pipeline, tokenizer_2 feeds text_encoder_2."""
    return {
        name: model for name, model in parts.items() if not place or name == place.replace("tokenizer", "text_encoder")
    }


def _copied(folder: Path, copy: Path, with_ir: bool) -> Path:
    names = {name for name in read_by_loaders(folder) if not name.endswith((".safetensors", ".bin"))}
    names |= {name for name in TOKENIZER_IR if with_ir and (folder / name).is_file()}
    for name in names:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / name, copy / name)
    return copy
