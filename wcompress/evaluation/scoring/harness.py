"""Published benchmarks, as lm-evaluation-harness (Gao et al.) defines and marks them. Our code only runs the model."""

import io
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from ...data.tasks.task import Item, Match
from ...primitives.errors import WcompressError, import_extra, nearest
from ...system.terminal import activity
from .sheets import Metric, Question, Sheet
from .speaker import Speaker

_NEW_TOKENS = 256  # the harness's own default
_WINDOW = 2048  # tokens, as it assumes of a model that states no limit
_RESAMPLES = 200  # its metrics of a whole corpus are slow


class Harness:
    def __init__(self, names: Sequence[str], limit: int, max_new_tokens: int | None, runs_code: bool) -> None:
        """`runs_code` allows the tasks that execute what a model writes."""
        self._limit, self._most, self._runs_code = limit, max_new_tokens, runs_code
        self._tasks: dict[str, dict[str, Any]] = {}  # by the name that they are scored under together
        with activity("Loading the tasks"), _quietly("load the tasks"):
            tasks = import_extra("lm_eval.tasks", "tasks", "`tasks`")
            self._manager = tasks.TaskManager(include_defaults=not all(map(os.path.isfile, names)))
            for name in names:
                if not os.path.isfile(name) and name not in self._manager.all_tasks:
                    known = nearest(name, self._manager.all_tasks)
                    raise WcompressError(f"{name} is no file, and no task of lm-evaluation-harness. Nearest: {known}.")
                loaded = self._manager.load([name])
                group = next(iter(loaded["groups"]), None)
                self._tasks |= (
                    {group: loaded["tasks"]} if group else {key: {key: each} for key, each in loaded["tasks"].items()}
                )
        for key, task in (pair for own in self._tasks.values() for pair in own.items()):
            if getattr(task, "UNSAFE_CODE", False) and not runs_code:
                raise WcompressError(
                    f"The task {key} runs code that the model writes. `trust_remote_code` allows that."
                )

    @property
    def notes(self) -> list[str]:
        cut = [
            name for name, own in self._tasks.items() if any(len(each.eval_docs) > self._limit for each in own.values())
        ]
        return [f"Only the first {self._limit:,} items of {name} were scored. --samples takes more." for name in cut]

    @property
    def sizes(self) -> dict[str, int]:
        return {
            name: sum(min(len(each.eval_docs), self._limit) for each in own.values())
            for name, own in self._tasks.items()
        }

    @property
    def items(self) -> list[Item]:
        """Each text of the documents that are scored, other than a word or two."""
        tasks = (task for own in self._tasks.values() for task in own.values())
        values = (value for task in tasks for doc in islice(task.eval_docs, self._limit) for value in doc.values())
        return [Item(0, value, Match.NONE) for value in values if isinstance(value, str) and len(value.split()) > 2]

    def sheets(self, speaker: Speaker) -> list[Sheet]:
        model = _model(speaker, self._most)
        evaluator = import_extra("lm_eval.evaluator", "tasks", "`tasks`")
        sheets = []
        for name, tasks in self._tasks.items():
            with _quietly(f"run {name}"):
                results = evaluator.simple_evaluate(
                    model,
                    tasks=list(tasks.values()),
                    task_manager=self._manager,
                    limit=self._limit,
                    bootstrap_iters=0,
                    torch_random_seed=None,
                    confirm_run_unsafe_code=self._runs_code,
                )
            sheets.append(_sheet(name, tasks, results["samples"]))
        return sheets


@contextmanager
def _quietly(doing: str) -> Iterator[None]:
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    except (WcompressError, MemoryError):
        raise
    except Exception as error:  # it raises many kinds, from the network and from each task's own code
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        raise WcompressError(f"lm-evaluation-harness cannot {doing}: {cause}") from None


def _model(speaker: Speaker, most: int | None) -> Any:
    shown = sys.stderr

    def answering(work: Callable[[list[Any]], list[Any]]) -> Callable[..., list[Any]]:
        def answer(_: Any, requests: Sequence[Any]) -> list[Any]:
            with redirect_stderr(shown):
                return work([request.args for request in requests])

        return answer

    methods = {
        "loglikelihood": answering(partial(_likelihoods, speaker)),
        "loglikelihood_rolling": answering(partial(_of_whole_texts, speaker)),
        "generate_until": answering(partial(_replies, speaker, most)),
    }
    return type("Compared", (import_extra("lm_eval.api.model", "tasks", "`tasks`").LM,), methods)()


def _likelihoods(speaker: Speaker, asked: list[Any]) -> list[tuple[float, bool]]:
    pairs = [speaker.continued(*each) for each in asked]
    return [
        (own.log_probability, own.likeliest == after)
        for own, (_, after) in zip(speaker.weigher()(pairs), pairs, strict=True)
    ]


def _of_whole_texts(speaker: Speaker, asked: list[Any]) -> list[float]:
    utils, owners, pairs = import_extra("lm_eval.utils", "tasks", "`tasks`"), [], []
    for index, (text,) in enumerate(asked):
        windows = utils.get_rolling_token_windows(
            speaker.tokens_of(text), speaker.start[0], speaker.loaded.max_tokens or _WINDOW, 1
        )
        for window in map(utils.make_disjoint_window, windows):
            owners.append(index)
            pairs.append(window)
    return list(
        map(float, np.bincount(owners, [each.log_probability for each in speaker.weigher()(pairs)], len(asked)))
    )


def _replies(speaker: Speaker, most: int | None, asked: list[Any]) -> list[str]:
    normalized = import_extra("lm_eval.models.utils", "tasks", "`tasks`").normalize_gen_kwargs
    settings = [normalized(given, _NEW_TOKENS) for _, given in asked]
    if any(each["do_sample"] for each in settings):
        speaker.notes.append(
            "A task asks for sampled replies. Each took the likeliest token, so that the models compare."
        )
    stops = [list(filter(None, each["until"])) for each in settings]
    prompts = [
        speaker.prompt(text, most or own["max_gen_toks"], until)
        for (text, _), own, until in zip(asked, settings, stops, strict=True)
    ]
    if too_long := sum(prompt.most <= 0 for prompt in prompts):
        speaker.notes.append(f"{too_long:,} prompts of a task fill the model's context, and count as unanswered.")
    texts = [speaker.tokenizer.decode(each.ids) for each in speaker.write(prompts)]
    return [
        min([text, *(text.partition(stop)[0] for stop in until)], key=len)
        for text, until in zip(texts, stops, strict=True)
    ]


def _sheet(name: str, tasks: Mapping[str, Any], samples: Mapping[str, list[dict[str, Any]]]) -> Sheet:
    """The tasks of a group are pooled, on the metrics that all of them have."""
    values, questions, replies = defaultdict(list), list[Question](), list[str]()
    for key, task in tasks.items():
        filters = list(dict.fromkeys(sample["filter"] for sample in samples[key]))
        for sample in samples[key]:
            for metric in sample["metrics"]:
                values[metric, sample["filter"] if filters[1:] else None].append(sample[metric])
            if sample["filter"] == filters[0]:
                prompt, expected, reply = _as_text(task, sample)
                questions.append(Question(len(questions) + 1, prompt, expected, key if len(tasks) > 1 else None))
                replies.append(reply)
    metrics = [
        _metric(next(iter(tasks.values())), *key, own) for key, own in values.items() if len(own) == len(questions)
    ]
    if not metrics:
        raise WcompressError(f"The tasks of {name} have no metric in common. Name them one by one.")
    return Sheet(name, questions, replies, sorted(metrics, key=lambda metric: not metric.is_share))


def _metric(task: Any, name: str, its_filter: str | None, values: list[Any]) -> Metric:
    title, higher = name + (f",{its_filter}" if its_filter else ""), bool(task.higher_is_better().get(name, True))
    aggregate = task.aggregation().get(name)
    if getattr(aggregate, "__name__", "mean") == "mean":
        numbers = np.array(values, float)
        return Metric(
            title, numbers, is_share=name.startswith(("acc", "exact", "em", "f1", "pass")), higher_is_better=higher
        )

    def total(rows: Any) -> float:
        return float(aggregate([values[row] for row in rows]))

    return Metric(title, np.arange(len(values)), total, False, higher, _RESAMPLES)


def _as_text(task: Any, sample: Mapping[str, Any]) -> tuple[str, str, str]:
    """The prompt, the right answer and the model's."""
    arguments, answers, target = sample["arguments"], sample["resps"], sample["target"]
    if task.OUTPUT_TYPE == "multiple_choice":
        choices = task.doc_to_choice(sample["doc"])
        chosen = int(np.argmax([answer[0][0] for answer in answers[: len(choices)]]))
        is_index = isinstance(target, int) and 0 <= target < len(choices)
        return str(arguments[0][0]), str(choices[target] if is_index else target), str(choices[chosen])
    if task.OUTPUT_TYPE == "loglikelihood":
        return str(arguments[0][0]), str(target), "the right one" if answers[0][0][1] else "another one"
    return str(arguments[0][0]), str(target), str(answers[0][0])
