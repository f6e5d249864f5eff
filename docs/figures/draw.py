"""Draws the README's chart from the JSON of `wcompress bench`, which lies beside this file.

python docs/figures/draw.py [OUTPUT.svg]
"""

import json
import sys
from pathlib import Path
from typing import Any

from matplotlib import rcParams
from matplotlib.figure import Figure

HERE = Path(__file__).parent
OURS, PEER = "#1f6feb", "#8c959f"


def rows_of(name: str) -> list[dict[str, Any]]:
    return list(json.loads((HERE / f"{name}.json").read_text(encoding="utf-8"))["rows"])


def colour(row: dict[str, Any]) -> str:
    return PEER if row["contender"].startswith(("nncf", "llama", "auto-round")) else OURS


def bars(axes: Any, rows: list[dict[str, Any]], key: str, title: str) -> None:
    rows = sorted((row for row in rows if row[key] is not None), key=lambda row: -row[key])
    drawn = axes.barh([row["contender"] for row in rows], [row[key] for row in rows], color=list(map(colour, rows)))
    axes.bar_label(drawn, fmt="%.3g", padding=3)
    axes.set(title=title, xticks=[], xmargin=0.2)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def accuracy(axes: Any, rows: list[dict[str, Any]]) -> None:
    for row in rows:
        point = row["compress_s"], row["kl"]
        axes.scatter(*point, color=colour(row))
        offset = (0, -13) if row["contender"] in ("balanced", "best with dataset") else (0, 6)
        axes.annotate(row["contender"], point, xytext=offset, textcoords="offset points", ha="center")
    axes.set(title="SmolLM2-135M: KL against seconds", xscale="log", xlim=(0.1, 5000), ylim=(0, 0.3))
    axes.spines[["top", "right"]].set_visible(False)


def main(output: str | Path = HERE / "benchmark.svg") -> None:
    rcParams.update({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "wcompress"})
    figure = Figure(figsize=(11, 3), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    primitives = rows_of("primitives")
    first_case = [primitives[0][key] for key in ("primitive", "shape", "dtype")]
    plain = [
        r for r in primitives if [r["primitive"], r["shape"], r["dtype"]] == first_case and "=" not in r["contender"]
    ]
    bars(left, plain, "warm_ms", f"One {first_case[1]} weight: ms")
    bars(middle, rows_of("model"), "compress_s", "SmolLM2-135M, min/max: seconds")
    accuracy(right, rows_of("accuracy"))
    figure.savefig(output, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
