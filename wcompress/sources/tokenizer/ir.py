"""The tokenizer as IR, which OpenVINO GenAI needs: making it, and trying it in GenAI itself."""

from pathlib import Path
from typing import Any

from ...data.template import ChatTemplate
from ...primitives.errors import WcompressError
from .probes import CHAT, Tried


def convert(tokenizer: Any, folder: Path, generates: bool) -> None:
    """As optimum-cli does."""
    import openvino as ov
    from openvino_tokenizers import convert_tokenizer

    if generates:  # a prompt's end is what counts
        tokenizer.padding_side = tokenizer.truncation_side = "left"
    if template := ChatTemplate.in_folder(folder):  # GenAI takes the IR's before the folder's
        tokenizer.chat_template = template.source
    try:
        models = convert_tokenizer(tokenizer, with_detokenizer=True)
    except NotImplementedError:
        models = [convert_tokenizer(tokenizer, with_detokenizer=False)]
    for name, model in zip(("tokenizer", "detokenizer"), models, strict=False):
        ov.save_model(model, folder / f"openvino_{name}.xml")


class InGenAI:
    def __init__(self, folder: Path) -> None:
        import openvino_genai

        self._folder, self._tokenizer = folder, openvino_genai.Tokenizer(folder)

    def tried(self, decodes: bool) -> Tried:
        has_decoder = decodes and (self._folder / "openvino_detokenizer.xml").is_file()
        return Tried(
            encode=lambda text: self._ids(text, framed=False),
            framed=lambda text: self._ids(text, framed=True),
            decode=(lambda ids: str(self._tokenizer.decode(list(ids)))) if has_decoder else None,
        )

    def template_failure(self) -> str | None:
        """Why it cannot render the template."""
        try:
            for chat in (CHAT[:1], CHAT) if self._tokenizer.chat_template else ():
                self._tokenizer.apply_chat_template(list(chat), True)
        except RuntimeError as error:
            causes = [line.partition(" at row ")[0] for line in str(error).splitlines() if " at row " in line]
            return next(filter(str.strip, causes), str(error).strip().splitlines()[-1]).strip()[:200]
        return None

    def template_difference(self) -> str | None:
        """As a clause. One that prints the date cannot be compared."""
        template = ChatTemplate.in_folder(self._folder)
        if template is None or "strftime_now" in template.source or self.template_failure():
            return None
        try:
            wanted = template.render(CHAT, prompts=True)
        except WcompressError:
            return None
        got = self._tokenizer.apply_chat_template(list(CHAT), True)
        return None if got == wanted else f"renders a chat as {got!r:.200}, where its template gives {wanted!r:.200}"

    def _ids(self, text: str, framed: bool) -> list[int]:
        encoded = self._tokenizer.encode(text, add_special_tokens=framed)
        return list(encoded.input_ids.data[encoded.attention_mask.data != 0].tolist())
