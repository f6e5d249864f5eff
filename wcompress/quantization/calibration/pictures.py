"""A vision-language model's calibration data: pictures with their prompts, and the model's own answers."""

from collections.abc import Iterator

from ...data.dataset import Data
from ...data.media import Feeds, spread
from ...runtime.language import Roles
from ...runtime.model import LoadedModel
from ...runtime.pictures import answer_to, pictures_of, reader_for, with_answer
from ...runtime.runner import Runner
from ...system.terminal import progress
from ..sizes import DataSize

_MOST_PICTURES, _TOKENS = {False: 8, True: 64}, {False: 2048, True: 16384}  # by whether GPTQ runs
_HELD_OUT_TOKENS = 1024
_ANSWER_TOKENS = 48


def answered_pictures(loaded: LoadedModel, roles: Roles, data: Data, size: DataSize) -> Iterator[tuple[Feeds, int]]:
    """The language part's inputs for each, and the length of the answer at their end.

    A picture takes from a few dozen tokens to a few thousand, so the first one decides how many are used.
    """
    first, *others = pictures_of(data, size.samples or _MOST_PICTURES[size.thorough])
    reader, language = reader_for(loaded, exact=False), Runner(loaded.parts[roles.decoder], exact=False)
    prompt = reader.prompt(first)
    if size.held_out or size.samples is None:
        tokens = _HELD_OUT_TOKENS if size.held_out else _TOKENS[size.thorough]
        others = spread(others, max(0, round(tokens / prompt["inputs_embeds"].shape[1]) - 1))
    with progress("Showing pictures", 1 + len(others)) as advance:
        for picture in (first, *others):
            prompt = prompt if picture is first else reader.prompt(picture)
            answer = answer_to(loaded, reader, language, prompt, _ANSWER_TOKENS)
            yield with_answer(reader, prompt, answer), answer.shape[1]
            advance(1)


def shown_to(part: str, loaded: LoadedModel, data: Data, count: int) -> list[Feeds]:
    """What a part that sees is given, for up to so many pictures."""
    reader, pictures, calls = reader_for(loaded, exact=False), pictures_of(data, count), list[tuple[str, Feeds]]()
    with progress("Showing pictures", len(pictures)) as advance:
        for picture in pictures:
            reader.prompt(picture, calls)
            advance(1)
    return [feeds for name, feeds in calls if name == part]
