"""The card's text."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ...core.evaluation import evaluation_rows, findings, on_the_timing
from ...core.plan import as_now_stored, main_scheme
from ...core.report import NO_EFFORT, Report
from ...core.scores import leading
from ...core.weight import KEEP
from ...ir.kinds import Kind
from ...ir.ownership import CARD, RECORD
from ...system.terminal import size_text
from ..record import Record
from .command import Command
from .loading import Loading
from .markdown import bullets, code, table, text
from .original import MARK, Original

_PIPELINE_TAGS = {
    Kind.CHAT: "text-generation",
    Kind.SPEECH: "automatic-speech-recognition",
    Kind.EMBEDDER: "feature-extraction",
    Kind.RERANKER: "text-ranking",
    Kind.VISION_LANGUAGE: "image-text-to-text",
}


@dataclass(frozen=True)
class Card:
    original: Original
    command: Command
    loading: Loading
    is_merged: bool  # with an adapter
    companions: tuple[str, ...]  # the original's licence and card, where the folder has them

    @classmethod
    def of(cls, original: Original, command: Command, loading: Loading, is_merged: bool, draft: Path) -> "Card":
        original.make_way_in(draft)
        names = sorted(file.name for file in draft.iterdir())
        kept = (name for name in names if name.lower().startswith(("license", "licence", "readme.original")))
        return cls(original, command, loading, is_merged, tuple(kept))

    def write(self, folder: Path, record: Record) -> None:
        """It holds no time and no name of the output, so the same run gives the same card."""
        title = (
            f"# {text(record.model.rpartition('/')[2] or record.model)} for OpenVINO, in {_format_of(record.report)}"
        )
        blocks = [
            *(self._front_matter(record), MARK, title, *self._introduction(record)),
            *("## Running it", *self._running(record.report)),
            *("## What it cost", *_cost(record)),
            *("## How it was made", *self._method(record)),
        ]
        (folder / CARD).write_text("\n\n".join(filter(None, blocks)) + "\n", encoding="utf-8", newline="\n")

    def _front_matter(self, record: Record) -> str:
        """JSON's strings and lists are YAML's too."""
        base, report = self.original.hub_id, record.report
        is_only_rounded = report.effort != NO_EFFORT and not (report.decomposition or self.is_merged)
        fields = {
            **self.original.fields,
            "base_model": base,
            "base_model_relation": "quantized" if base and is_only_rounded else None,
            "library_name": "openvino",
            "pipeline_tag": _PIPELINE_TAGS.get(self.loading.kind),
            "tags": ["openvino", "wcompress", _format_of(report).partition("_")[0].partition(" ")[0]],
        }
        return "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in fields.items() if value), "---"])

    def _introduction(self, record: Record) -> Iterator[str]:
        base, fields = self.original.hub_id, self.original.fields
        name = f"[{text(base)}](https://huggingface.co/{base})" if base else text(record.model)
        sizes = f"{size_text(record.file_bytes)}, where its source's take {size_text(record.original_bytes)}"
        yield f"wcompress made this OpenVINO model from {name}. Its weights take {sizes}. It runs without wcompress."
        licence = fields.get("license_name") or fields.get("license")
        named = text(licence if isinstance(licence, str) else ", ".join(licence)) if licence else None
        terms = f"The original's licence, {named}, applies to it."
        unknown = "The original's licence applies to it. Its card names none, so look that up before you share this."
        kept = f" The original's own files are here as {', '.join(map(text, self.companions))}."
        yield (terms if licence else unknown) + kept * bool(self.companions)

    def _running(self, report: Report) -> Iterator[str]:
        yield " ".join([*map(text, self.loading.remarks), "Run this in the model's folder:"])
        yield code("python", self.loading.code)
        if self.loading.command:
            yield "With wcompress installed, this tries it from the command line:"
            yield code("sh", self.loading.command)
        yield bullets(report.notes)

    def _method(self, record: Record) -> Iterator[str]:
        report, by_outcome = record.report, defaultdict(list)
        for weight in report.weights:
            by_outcome[weight.outcome].append(weight.bytes_after)
        ordered = sorted(by_outcome.items(), key=lambda pair: -sum(pair[1]))
        yield table(("weights", "became", "size"), ((len(n), outcome, size_text(sum(n))) for outcome, n in ordered))
        kept = Counter(method for weight in report.weights for method in weight.methods)
        steps = ", ".join(f"{method} on {count} weights" for method, count in kept.items())
        if report.effort != NO_EFFORT:
            how = f"The steps beyond min/max rounding were {steps}." if kept else "The weights were rounded by min/max."
            data = f" It was calibrated on {report.calibration}." if report.calibration else ""
            yield text(f"The effort was {report.effort}. {how}{data}")
        line, unsaid = self.command.spelled(record.export.commit if record.export and not self.is_merged else None)
        versions = f"wcompress {record.versions['wcompress']} and OpenVINO {record.versions['openvino']}"
        yield f"With {text(versions)}, this command repeats it. A file on its maker's machine goes by its name alone."
        yield code("sh", line)
        if unsaid:
            yield f"It was made from Python, with `{'`, `'.join(unsaid)}` too, which the command cannot say."
        yield f"`{RECORD}` records what became of each weight."


def _cost(record: Record) -> Iterator[str]:
    evaluation, quick, check = record.evaluation, record.report.measurement, record.report.check
    verdict = evaluation.verdict() if evaluation else quick.verdict if quick else None
    if verdict:
        yield f"**{text(verdict.headline)}** {text(verdict.meaning)}"
    if evaluation:
        yield table(("", "original", "this model", "change"), evaluation_rows(evaluation))
        yield bullets(findings(evaluation))
        doubt = " Such made-up inputs are far from real ones." * evaluation.data_is_made_up
        yield text(f"This was measured on {evaluation.data}, on its maker's {evaluation.device}.{doubt}")
        yield text(
            " ".join(filter(None, [*(each.doubt() for each in leading(evaluation.scores)), on_the_timing(evaluation)]))
        )
    elif quick and verdict:
        yield text(f"This is a quick measurement on {quick.basis}, which calibration did not see.")
    elif check:
        yield text(f"Its KL divergence from the original is {check.kl:.3g} on {check.data}.")
    else:
        yield "Its accuracy was not measured. `wcompress evaluate ORIGINAL .` compares it with the original."
    if quick and quick.on_the_cache:
        yield text(quick.on_the_cache)
    if record.report.decomposition:
        yield bullets(str(record.report.decomposition).splitlines())


def _format_of(report: Report) -> str:
    weights = as_now_stored(report.weights)
    if modes := {weight.mode for weight in weights} - {KEEP}:
        return main_scheme(weights)[0] + " and other formats" * (len(modes) > 2)
    largest = max(weights, key=lambda weight: weight.count, default=None)
    return largest.precision.partition(",")[0] if largest else "float"
