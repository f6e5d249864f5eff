"""A record as one self-contained page, with no script."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path

from ..core.evaluation import Evaluation, evaluation_rows, findings
from ..core.measures import Answer
from ..core.plan import checkpoint_name, name_pattern
from ..core.weight import WeightRecord
from ..primitives.errors import WcompressError
from ..system.atomic import check_file_output, staged
from ..system.terminal import size_text
from .chart import curve_figure
from .items import broken_items, requirement_list, side_by_side
from .layers import layer_maps, short_names
from .markup import Markup, section, table, tag
from .record import Record
from .summary import summary_of

_WORST = 10
_OPEN_ANSWERS = 4
_START = '<!doctype html>\n<meta charset="utf-8"><meta name="generator" content="wcompress">\n'
_HEAD = """<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"""


def check_page(path: Path, force: bool) -> None:
    """Only another report is ever replaced."""
    if path.is_dir():
        raise WcompressError(f"{path} is a folder. The report is one file, such as {path / 'report.html'}.")
    if path.suffix[1:].isalpha() and path.suffix.lower() not in (".html", ".htm", ".xhtml"):
        raise WcompressError(f"{path} is not a report's name. The report is an HTML page, so end it with .html.")
    check_file_output(path, _is_page, "a report", force)


def _is_page(path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(len(_START)) == _START


def write_page(path: Path, record: Record, force: bool = False) -> None:
    write_html(path, _page(record), force)


def write_html(path: Path, page: bytes, force: bool) -> None:
    with staged(path, lambda: check_page(path, force)) as draft:
        draft.write_bytes(page)


def holds_page(path: Path, record: Record) -> bool:
    return path.is_file() and _is_page(path) and path.read_bytes() == _page(record)


def as_a_page(title: str, main: Markup) -> bytes:
    style = Markup(resources.files(__package__).joinpath("style.css").read_text(encoding="utf-8"))
    page = f"{_START}{_HEAD}{tag('title', title)}\n{tag('style', style)}\n{main}\n"
    return page.encode(errors="replace")  # generated text may hold half of a surrogate pair


def _page(record: Record) -> bytes:
    weights, names = record.report.weights, short_names(record.report.weights)
    main = tag(
        "main",
        tag("h1", record.model),
        summary_of(record),
        _beside_the_original(record.evaluation),
        record.evaluation and broken_items({"compressed": record.evaluation}),
        _answers(record),
        section("Layers", tag("div", layer_maps(weights, names), class_="maps")),
        _worst(weights, names),
        _skipped(weights),
        _curve(record),
        _making(record),
    )
    return as_a_page(f"{record.model}, compressed", main)


def _beside_the_original(evaluation: Evaluation | None) -> Markup | None:
    if evaluation is None:
        return None
    figures = table(("", "original", "compressed", "change"), evaluation_rows(evaluation))
    distances = tag("ul", [tag("li", line) for line in findings(evaluation)])
    return section(
        "Beside the original", tag("div", figures, distances, class_="pair"), requirement_list(evaluation.requirements)
    )


def _worst(weights: Sequence[WeightRecord], names: Mapping[str, str]) -> Markup | None:
    worst = sorted((weight for weight in weights if weight.error), key=lambda weight: -(weight.error or 0))[:_WORST]
    rows = [(names[w.name], f"{w.error:.1%}", w.outcome, size_text(w.bytes_after), ", ".join(w.methods)) for w in worst]
    return (
        section("Worst layers", table(("weight", "error", "scheme", "size", "steps"), rows, "named")) if rows else None
    )


def _skipped(weights: Sequence[WeightRecord]) -> Markup:
    alike = defaultdict(list)
    for weight in (weight for weight in weights if not weight.is_changed or weight.note):
        alike[weight.is_changed, name_pattern(checkpoint_name(weight.name)), weight.outcome, weight.note].append(weight)
    rows = [
        (
            checkpoint_name(group[0].name) if len(group) == 1 else f"{pattern} ({len(group)})",
            outcome,
            size_text(sum(w.bytes_after for w in group)),
            note,
        )
        for (_, pattern, outcome, note), group in sorted(alike.items(), key=lambda item: item[0][0])
    ]
    content = table(("weight", "became", "size", "why"), rows, "named") if rows else tag("p", "None.")
    return section("Skipped, or given another mode", content)


def _curve(record: Record) -> Markup | None:
    if record.curve is None or not record.curve.points:
        return None
    predictions, check = record.evaluation and record.evaluation.predictions, record.report.check
    kl = check.kl if check else predictions.kl if predictions else None
    note = f"Effort {record.curve.effort}, measured on {record.curve.data}."
    note += " This model's point is the verdict's, from other text." if kl is not None and not check else ""
    figure = curve_figure(record.curve, None if kl is None else (record.file_bytes, kl))
    return section("KL divergence against size", figure, tag("p", note, class_="note"))


def _answers(record: Record) -> Markup | None:
    if not record.answers:
        return None
    hears = record.evaluation is not None and record.evaluation.kind == "speech"
    note = "Those that differ most come first." if hears else "Each takes the likeliest token at every step."
    blocks = list(map(_answer, record.answers[:_OPEN_ANSWERS]))
    rest = list(map(_answer, record.answers[_OPEN_ANSWERS:]))
    folded = tag("details", tag("summary", f"{len(rest)} more"), rest) if rest else None
    return section("Transcripts" if hears else "Answers", tag("p", note, class_="note"), blocks, folded)


def _answer(answer: Answer) -> list[Markup]:
    sides = (("reference", answer.reference), ("original", answer.original), ("compressed", answer.compressed))
    return [tag("h3", answer.prompt, class_="prompt"), side_by_side(sides)]


def _making(record: Record) -> Markup:
    report = record.report
    rows = [
        ("settings", ", ".join(f"{name} {value}" for name, value in report.settings.items()) or "the defaults"),
        *([("export", str(record.export))] if record.export else []),
        ("effort", report.effort),
        ("calibrated on", report.calibration or (report.decomposition and report.decomposition.data) or "nothing"),
        ("time", f"{report.seconds:.1f} s, {report.backend} backend on {report.device}"),
        ("versions", ", ".join(f"{name} {version}" for name, version in record.versions.items())),
    ]
    return section("How it was made", tag("dl", [[tag("dt", name), tag("dd", value)] for name, value in rows]))
