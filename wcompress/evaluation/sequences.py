"""Compares two decoders token by token. One runs after the other, and only the states before their heads are kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ..data.media import Feeds
from ..data.tokens import Ids
from ..primitives.errors import WcompressError
from ..runtime.logits import Rows, SegmentedDecoder
from ..system.terminal import Advance
from .metrics import Divergence
from .pair import COMPRESSED, ORIGINAL, Pair, arrays_in

_ROUND_TOKENS, _ROUND_VALUES = 8192, 1 << 24  # whose states are held at once
_HEADS_SHARE = 0.2  # of the work


def scaled(advance: Advance, amount: float) -> Advance:
    return lambda share: advance(share * amount)


@dataclass(frozen=True)
class TokenSequence:
    feeds: Sequence[Feeds]  # the decoder's, for each model
    following: Ids  # the tokens that its last positions predict


class Decoders:
    def __init__(self, pair: Pair, part: str) -> None:
        self._pair = pair
        self.each = [SegmentedDecoder(loaded.parts[part], pair.request.device) for loaded in pair.models]
        if (sizes := [decoder.vocabulary for decoder in self.each])[0] != sizes[1] and min(sizes) > 1:
            raise WcompressError(f"The models do not match: they know {sizes[0]:,} and {sizes[1]:,} tokens.")

    @property
    def tokens_of_a_round(self) -> int:
        return max(1, min(_ROUND_TOKENS, _ROUND_VALUES // max(decoder.width for decoder in self.each)))

    def compare(
        self,
        sequences: Sequence[TokenSequence],
        divergence: Divergence,
        advance: Advance,
        at_default_settings: tuple[Sequence[Rows], Divergence] | None = None,
    ) -> None:
        """`advance` is told shares of this work. `at_default_settings` has the compressed model's states there."""
        expected, actual = (self._states(side, sequences, advance) for side in (ORIGINAL, COMPRESSED))
        rivals = [(actual, divergence, True), *([(*at_default_settings, False)] if at_default_settings else [])]
        original, positions = self.each[ORIGINAL], sum(map(len, expected))
        for pieces in original.in_turns(expected):
            references = original.logits(expected, pieces)
            for states, measure, exact in rivals:
                compared = zip(pieces, references, self.each[COMPRESSED].logits(states, pieces, exact), strict=True)
                for (index, rows), reference, logits in compared:
                    measure.add(reference, logits, sequences[index].following[rows], goes_on=rows.start > 0)
                del compared, logits
            advance(_HEADS_SHARE * sum(map(len, references)) / positions)
            del references, reference

    def _states(self, side: int, sequences: Sequence[TokenSequence], advance: Advance) -> list[Rows]:
        batches = [sequence.feeds[side] for sequence in sequences]
        run = partial(self.each[side].states, batches, scaled(advance, (1 - _HEADS_SHARE) / 2))
        states = self._pair.once(side, "states", arrays_in(batches), run)
        return [own[0, -len(sequence.following) :] for own, sequence in zip(states, sequences, strict=True)]
