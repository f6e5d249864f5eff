"""Speed against accuracy of decomposed classifiers, beside ranks chosen by operation count, and beside tensorly.

python -m wcompress.bench.decompose fit MODEL FOLDER --images DIR --speedups 1.3 1.57
python -m wcompress.bench.decompose time FOLDER
python -m wcompress.bench.decompose tensorly MODEL --images DIR
python -m wcompress.bench.decompose splits MODEL --images DIR --speedups 1.3 1.57 [--int8]

Half of the images are calibrated on, and the rest are judged. An image's name is the number of its class.
"""

import argparse
import json
import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov

from ..algorithms.comparison import compare
from ..algorithms.stats import Matrix
from ..algorithms.tucker import Factors, Ranks, hooi, relative_error
from ..algorithms.tucker_fit import Regression
from ..api.open import open_source
from ..api.quantize import quantize
from ..data.dataset import Data, open_dataset
from ..decomposition.choosing import Choices, Ranked, operations
from ..decomposition.fitting import DataFitter, WeightFitter, sampled_rows
from ..decomposition.graph import GraphNetwork
from ..decomposition.job import DecompositionJob
from ..decomposition.network import Chosen
from ..decomposition.request import DecompositionRequest
from ..decomposition.timing import WHOLE
from ..frameworks.openvino.target import GraphTarget
from ..ir.files import read_model
from ..primitives.errors import WcompressError, import_extra
from ..primitives.parallel import usable_cores
from ..runtime.feeds import made_up_feeds
from ..runtime.model_times import inference, model_times
from ..runtime.runner import Runner
from ..sources.request import SourceRequest
from ..system.timing import in_turns
from .results import Results, machine

_ROWS = "rows.json"
_RANDOM = "torchvision:"  # an architecture with random weights, for speed alone
_SPLITS = 3
_LAYER_ROWS = 20_000
_SHARE_OF_CHANNELS = 5 / 8  # the ranks at which tensorly is compared


@contextmanager
def _network(model: str) -> Iterator[GraphNetwork]:
    if model.startswith(_RANDOM):
        module = import_extra("torchvision.models", "dev", "A random model").get_model(model.removeprefix(_RANDOM))
        example = np.zeros((1, 3, 224, 224), np.float32)
        yield GraphNetwork(
            GraphTarget({"": ov.convert_model(module.eval(), example_input=example, input=[example.shape])})
        )
        return
    with open_source(SourceRequest.checked(model)) as source:
        yield GraphNetwork(GraphTarget(source.files.read(), source.files.folder))


class _Judge:
    def __init__(self, network: GraphNetwork, images: Path, split: int = 0) -> None:
        data = open_dataset(images)
        files = list(data.items)
        if split:
            files = [files[index] for index in np.random.default_rng(split).permutation(len(files))]
        self.calibration = Data(data.kind, data.name, files[0::2])
        self._network, self._labels = network, [int(file.path.stem) for file in files[1::2]]
        self.inputs = network.read(replace(data, items=files[1::2]), len(files))
        self._expected = self._logits({})

    def _logits(self, chosen: Chosen) -> Matrix:
        return np.concatenate([outputs[0] for outputs in self._network.outputs(chosen, self.inputs)])

    def __call__(self, chosen: Chosen) -> dict[str, float]:
        return self._scores(self._logits(chosen) if chosen else self._expected)

    def of_model(self, model: ov.Model) -> dict[str, float]:
        """As the runtime runs it by default."""
        runner = Runner(model, exact=False)
        return self._scores(np.concatenate([runner(feeds)[0].copy() for feeds in self.inputs]))

    def _scores(self, logits: Matrix) -> dict[str, float]:
        return {
            "top-1 %": 100 * float(np.mean(logits.argmax(1) == self._labels)),
            "agreement %": 100 * float(np.mean(logits.argmax(1) == self._expected.argmax(1))),
            "KL": compare([self._expected], [logits], by_kl=True).kl,
            "output error": compare([self._expected], [logits], by_kl=False).relative_error,
        }


def fit(args: argparse.Namespace) -> list[dict[str, Any]]:
    """Writes each contender's model to the folder, for `time` to run on a quiet machine."""
    args.folder.mkdir(parents=True)
    with _network(args.model) as network:
        judge = args.images and _Judge(network, args.images)
        request = replace(
            DecompositionRequest.checked(speedup=args.speedups[0]), data=judge.calibration if judge else None
        )
        job, feeds, rows = DecompositionJob(network, request), network.made_up_input(), list[dict[str, Any]]()
        menus = {layer: job.menu(layer) for layer in job.shapes}
        counts = {}
        for layer, (before, after) in job.shapes.items():
            positions = math.prod(before) / layer.shape[2], math.prod(after) / layer.shape[0]
            counts[layer] = {ranks: operations(layer, ranks, *positions) for ranks in (WHOLE, *menus[layer])}
        total = sum(menu[WHOLE] for menu in counts.values())
        # One survey serves both ways of choosing.
        found = job.fitter.losses({layer: menu for layer, menu in menus.items() if menu})
        losses = {layer: {WHOLE: 0.0, **dict(zip(menus[layer], found[layer], strict=True))} for layer in found}
        job.losses = {layer: {ranks: losses[layer][ranks] for ranks in menu} for layer, menu in job.times.items()}

        def add(name: str, asked: float | None, ranked: Ranked, fitter: WeightFitter) -> None:
            started = time.perf_counter()
            # With random weights only the shapes matter.
            blank = {} if judge else {layer: Factors.blank(layer.shape, ranks) for layer, ranks in ranked.items()}
            factors = fitter.fit(ranked).factors if judge else blank
            row = {"ranks by": name, "asked": asked, "layers": len(ranked), "fit s": time.perf_counter() - started}
            row["fewer operations"] = total / sum(menu[ranked.get(layer, WHOLE)] for layer, menu in counts.items())
            ov.save_model(network.graph(factors, feeds)[0], args.folder / f"{len(rows)}.xml", compress_to_fp16=False)
            rows.append(row | (judge(factors) if judge else {}))
            (args.folder / _ROWS).write_text(json.dumps(rows, indent=1))

        add("original", None, {}, job.fitter)
        by_count = Choices(counts, losses)
        for speedup in args.speedups:
            ranked = job.for_speed(speedup)
            add("timing", speedup, ranked, job.fitter)
            if judge and speedup == args.speedups[0]:
                add("timing, fitted to the weights", speedup, ranked, WeightFitter(network))
            add("operation count", speedup, by_count.at(by_count.saving(total * (1 - 1 / speedup))), job.fitter)
    return rows


def over_splits(args: argparse.Namespace) -> list[dict[str, Any]]:
    """Ranks are chosen once, on the first split. Each split then has a fit of its own."""
    if args.images is None:
        raise WcompressError("splits measures accuracy, so it needs --images.")
    with _network(args.model) as network:
        judges = [_Judge(network, args.images, split) for split in range(_SPLITS)]
        request = replace(DecompositionRequest.checked(speedup=args.speedups[0]), data=judges[0].calibration)
        job, rows = DecompositionJob(network, request), list[dict[str, Any]]()
        chosen = {1.0: Ranked(), **{speedup: job.for_speed(speedup) for speedup in args.speedups}}
        speedups = {asked: job.speedup_at(ranked) for asked, ranked in chosen.items()}
        for split, judge in enumerate(judges):
            inputs = network.read(judge.calibration, request.samples)
            fitter, rivals = DataFitter(network, inputs) if split else job.fitter, []
            for asked, ranked in chosen.items():
                factors, row = fitter.fit(ranked).factors, {"split": split, "asked": asked}
                if not args.int8:
                    rows.append(row | {"speedup": speedups[asked]} | judge(factors))
                    continue
                model = quantize(network.graph(factors, inputs[0])[0], inputs, on_report=lambda report: None)
                rivals.append(inference(model, inputs[0], "CPU"))
                speed = model_times([rivals[0], rivals[-1]])[2]
                assert speed is not None
                timed = {"over int8 alone": speed.ratio, "low": speed.low, "high": speed.high}
                rows.append(row | timed | judge.of_model(model))
    means = (
        {key: float(np.mean([row[key] for row in rows if row["asked"] == asked])) for key in rows[0]}
        for asked in chosen
    )
    return rows + [mean | {"split": "mean"} for mean in means]


def time_models(args: argparse.Namespace) -> list[dict[str, Any]]:
    rows = json.loads((args.folder / _ROWS).read_text())
    models = [read_model(args.folder / f"{index}.xml") for index in range(len(rows))]
    feeds = made_up_feeds(models[0], np.random.default_rng(0))
    times = in_turns([inference(model, feeds, "CPU") for model in models], args.rounds)
    return [row | {"ms": ms, "speedup": times[0] / ms} for row, ms in zip(rows, times, strict=True)]


def beside_tensorly(args: argparse.Namespace) -> list[dict[str, Any]]:
    """Each layer on its own, and then all of them in the model. Every figure but a time is ours over tensorly's."""
    partial_tucker = import_extra("tensorly.decomposition", "dev", "This benchmark").partial_tucker
    with _network(args.model) as network:
        layers = [layer for layer in network.layers if layer.shape[1] > 1 and layer.shape[2] > 3]
        ranked = {layer: Ranks(*(round(_SHARE_OF_CHANNELS * layer.shape[side]) for side in (0, 2))) for layer in layers}
        rows, theirs = list[dict[str, Any]](), {}
        for layer, ranks in ranked.items():
            weight, started = layer.weight_in(network.target), time.perf_counter()
            (core, (up, down)), _ = partial_tucker(weight, rank=list(ranks), modes=[0, 2])
            between, theirs[layer] = time.perf_counter(), Factors(down.T, core, up)
            ours = hooi(weight, ranks)
            times = {"tensorly s": between - started, "ours s": time.perf_counter() - between}
            error = relative_error(ours, weight) / relative_error(theirs[layer], weight)
            rows.append({"layer": "x".join(map(str, layer.shape)), **times, "weight error": error})
        rows.append({"layer": "all", **{key: sum(row[key] for row in rows) for key in ("tensorly s", "ours s")}})
        if args.images:
            judge = _Judge(network, args.images)
            inputs = network.read(judge.calibration, len(judge.inputs) + 1)
            fitted = DataFitter(network, inputs).fit(ranked).factors
            rows[-1]["output error"] = judge(fitted)["output error"] / judge(theirs)["output error"]
            seen, unseen = (network.streams(layers, part[:96]) for part in (inputs, judge.inputs))
            for row, layer in zip(rows, layers, strict=False):
                weight, samples = layer.weight_in(network.target), sampled_rows(seen, layer, _LAYER_ROWS)
                ours = Regression(weight, replace(samples, rectified=None)).fit(ranked[layer], 1)
                samples = sampled_rows(unseen, layer, _LAYER_ROWS // 4)
                row["output error"] = _missed(ours, samples.inputs, samples.wanted) / _missed(
                    theirs[layer], samples.inputs, samples.wanted
                )
    return rows


def _missed(factors: Factors, inputs: Matrix, wanted: Matrix) -> float:
    outputs = np.tensordot(inputs, factors.weight(), ((1, 2), (1, 2)))
    return float(np.linalg.norm(outputs + (0 if factors.shift is None else factors.shift) - wanted))


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    steps = parser.add_subparsers(required=True)
    fitting, timing, peer, splits = (steps.add_parser(name) for name in ("fit", "time", "tensorly", "splits"))
    for step in (fitting, peer, splits):
        step.add_argument("model", help=f"any that decompose takes, or {_RANDOM}NAME for random weights")
        step.add_argument("--images", type=_path, help="a folder of labelled images (default: measure no accuracy)")
    for step in (fitting, timing):
        step.add_argument("folder", type=_path, help="of the contenders' models")
    for step in (fitting, splits):
        step.add_argument("--speedups", type=float, nargs="+", default=[1.3, 1.57])
    splits.add_argument("--int8", action="store_true", help="give each model static int8 too")
    timing.add_argument("--rounds", type=int, default=41)
    for step, run in ((fitting, fit), (timing, time_models), (peer, beside_tensorly), (splits, over_splits)):
        step.add_argument("--json", action="store_true")
        step.set_defaults(run=run)
    args = parser.parse_args(arguments)
    try:
        results = Results(machine(usable_cores()), args.run(args))
    except (WcompressError, OSError) as error:
        raise SystemExit(str(error)) from None
    print(json.dumps(results.to_dict(), indent=1) if args.json else results)


if __name__ == "__main__":
    main()
