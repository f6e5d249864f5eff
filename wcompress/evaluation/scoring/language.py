"""Marks a language model on a task: by what it writes, or by what it finds likeliest."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...algorithms.close_calls import decided
from ...data.tasks.marking import expected_text, holds_json, is_right, loops, plain, wants_json
from ...data.tasks.replies import without_thought
from ...data.tasks.task import Item, Match, Task
from ...runtime.likelihood import Likelihood
from .sheets import Habits, Metric, Question, Sheet, label_metrics
from .speaker import Parted, Speaker

NEW_TOKENS = 512
BY_LIKELIHOOD = (Match.CHOICE, Match.CONTINUATION)


def sheet_of(speaker: Speaker, task: Task, most: int | None) -> Sheet:
    if task.items[0].match in BY_LIKELIHOOD:
        return _by_likelihood(speaker, task)
    items, most = task.items, most or NEW_TOKENS
    if items[0].picture:
        written = speaker.write_about_pictures(items, most)
    else:
        written = speaker.write([speaker.prompt_of(item, most) for item in items])
    replies = [_reply(speaker, item, each.ids) for item, each in zip(items, written, strict=True)]
    said = list(map(without_thought, replies))
    habits = [
        Habits(loops(each.ids), not each.is_finished, holds_json(item, text), wants_json(item))
        for item, each, text in zip(items, written, said, strict=True)
    ]
    shown = [reply + "…" * own.is_unfinished for reply, own in zip(replies, habits, strict=True)]
    return Sheet(task.name, _questions(task), shown, _metrics(task, said), habits)


def _reply(speaker: Speaker, item: Item, ids: list[int]) -> str:
    """Special tokens may mark a call, or the end of a thought."""
    whole, words = (speaker.tokenizer.decode(ids, special).strip() for special in (True, False))
    text = whole if item.tools or without_thought(whole) != whole else words
    if speaker.chats or speaker.roles.encoder:
        return text
    return text.partition("\n" if item.match == Match.EXACT else "\n\n")[0]


def _questions(task: Task) -> list[Question]:
    def group(item: Item) -> str | None:
        if item.match == Match.CALLS:
            return " and ".join(sorted({call.name for call in item.expected})) or "no call"
        return expected_text(item) if task.has_labels else None

    return [Question(item.number, item.asked, expected_text(item), group(item)) for item in task.items]


def _metrics(task: Task, said: Sequence[str]) -> list[Metric]:
    items = task.items
    if items[0].match == Match.NONE:
        return []
    if items[0].match == Match.CHRF:
        return [_chrf(said, [item.expected for item in items])]
    if task.has_labels and all(item.match == Match.EXACT and len(item.expected) == 1 for item in items):
        return label_metrics([plain(item.expected[0]) for item in items], list(map(plain, said)))
    return [Metric("accuracy", np.array(list(map(is_right, items, said)), float))]


def _chrf(said: Sequence[str], references: Sequence[Sequence[str]]) -> Metric:
    """Of the whole corpus (Popović, 2015), from each item's counts, as sacrebleu's own paired tests take them."""
    from sacrebleu.metrics import CHRF

    chrf: Any = CHRF()
    pairs = zip(said, references, strict=True)
    counts = np.array([chrf._extract_corpus_statistics([text], [[each] for each in own])[0] for text, own in pairs])

    def total(rows: NDArray[Any]) -> float:
        return float(chrf._compute_score_from_stats(rows.sum(0).tolist()).score) / 100

    return Metric("chrF", counts, total, each=np.array([total(row[None]) for row in counts]))


def _by_likelihood(speaker: Speaker, task: Task) -> Sheet:
    pairs = [[_continued(speaker, item, text) for text in item.choices or item.expected] for item in task.items]
    exact = cache(speaker.weigher)  # it is compiled once the other has gone

    def by_item(weigh: Callable[[Sequence[Parted]], list[Likelihood]], some: Sequence[int]) -> list[list[Likelihood]]:
        rest = iter(weigh([pair for index in some for pair in pairs[index]]))
        return [list(islice(rest, len(pairs[index]))) for index in some]

    weighed = decided(
        len(pairs),
        lambda some: by_item(speaker.weigher(exact=False), some),
        lambda some: by_item(exact(), some),
        _rivals,
    )
    if task.items[0].match == Match.CONTINUATION:
        right = [own[0].likeliest == asked[0][1] for own, asked in zip(weighed, pairs, strict=True)]
        replies = [speaker.tokenizer.decode(own[0].likeliest).strip() for own in weighed]
    else:
        chosen = [int(np.argmax([each.log_probability for each in own])) for own in weighed]
        right = [index == item.expected for index, item in zip(chosen, task.items, strict=True)]
        replies = [item.choices[index] for index, item in zip(chosen, task.items, strict=True)]
    return Sheet(task.name, _questions(task), replies, [Metric("accuracy", np.array(right, float))])


def _rivals(weighed: Sequence[Likelihood]) -> list[float]:
    return [each.log_probability for each in weighed] if len(weighed) > 1 else [weighed[0].lead, 0]


def _continued(speaker: Speaker, item: Item, text: str) -> Parted:
    """Only a chat goes through the template. A plain text is continued after a space."""
    is_templated = speaker.chats and not isinstance(item.prompt, str)
    context = item.prompt if isinstance(item.prompt, str) else speaker.text_of(item)
    is_spaced = is_templated or context[-1:].isspace() or text[:1].isspace()
    return speaker.continued(context, text if is_spaced else f" {text}", is_templated)
