"""Word error rates, from what both models hear in the same clips."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from ..core.evaluation import Evaluation
from ..core.measures import Answer, WordErrors
from ..data.dataset import Data
from ..data.media import MAX_CLIP_SECONDS, Media, load_processor, spread
from ..runtime.examples import examples
from .outputs import OutputComparison
from .pair import Compared, Pair

CLIPS = 32
# Thai to Khmer, kana and ideographs are written without spaces, so each character counts as a word.
_UNSPACED = re.compile(r"[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff]")
_APOSTROPHES = re.compile("['\N{RIGHT SINGLE QUOTATION MARK}]")


def clips_of(data: Data, count: int) -> tuple[Data, list[Media]]:
    """The data with only the clips that are judged, and those."""
    clips = spread(list(data.items), count)
    return replace(data, items=clips), clips


def compare_ctc(pair: Pair, part: str, data: Data) -> Compared:
    """For a model with no decoder, which gives a letter or a blank for each moment."""
    loaded, comparison = pair.original, OutputComparison(pair, part)
    data, clips = clips_of(data, pair.request.samples or CLIPS)
    inputs = examples(loaded, comparison.model, data, len(clips), 0, "evaluation")
    assert loaded.folder is not None  # it holds the preprocessor
    tokenizer = load_processor("AutoTokenizer", loaded.folder, loaded.trust_remote_code)
    results = comparison.run(inputs.feeds, len(clips))
    heard = [[str(tokenizer.decode(own[0][0].argmax(-1).tolist())) for own in both] for _, *both in results]
    compared = comparison.result(inputs.source)
    return replace(compared, evaluation=with_word_errors(compared.evaluation, pair, clips, *zip(*heard, strict=True)))


def with_word_errors(
    evaluation: Evaluation, pair: Pair, clips: Sequence[Media], original: Sequence[str], compressed: Sequence[str]
) -> Evaluation:
    """It gets the transcripts too, with those that differ most first."""
    cut = [clip for clip in clips if _seconds(clip) > MAX_CLIP_SECONDS]
    if cut:
        pair.notes.append(
            f"Only the first {MAX_CLIP_SECONDS} s of a clip are heard, so no reference is used for {len(cut)} of them."
        )
    answers = [
        Answer(clip.path.name, first.strip(), second.strip(), None if clip in cut else clip.text)
        for clip, first, second in zip(clips, original, compressed, strict=True)
    ]
    if referenced := [answer for answer in answers if _words(answer.reference or "")]:
        references = [answer.reference or "" for answer in referenced]
        rates = (_rate(references, [getattr(each, side) for each in referenced]) for side in ("original", "compressed"))
        errors = WordErrors(len(referenced), _word_count(references), *rates)
        if len(referenced) < len(answers):
            pair.notes.append(f"The word error rates leave out {len(answers) - len(referenced)} with no reference.")
    elif words := _word_count(original):
        errors = WordErrors(len(answers), words, None, _rate(original, compressed))
    else:
        errors = None
        pair.notes.append("The original hears no word in the clips, so there is no word error rate.")
    answers.sort(key=lambda answer: -_errors(answer.original, answer.compressed))
    return replace(evaluation, word_errors=errors, answers=tuple(answers))


def _seconds(clip: Media) -> float:
    import soundfile

    return float(soundfile.info(clip.path).duration)


def _words(text: str) -> list[str]:
    """Letter case and punctuation do not count."""
    text = _APOSTROPHES.sub("", unicodedata.normalize("NFKC", text).casefold())
    text = "".join(" " if unicodedata.category(letter).startswith("P") else letter for letter in text)
    return _UNSPACED.sub(r" \g<0> ", text).split()


def _word_count(texts: Sequence[str]) -> int:
    return sum(len(_words(text)) for text in texts)


def _errors(right: str, heard: str) -> int:
    import jiwer  # it is slow to load, and only speech needs it

    found = jiwer.process_words(" ".join(_words(right)), " ".join(_words(heard)))
    return int(found.substitutions + found.deletions + found.insertions)


def _rate(right: Sequence[str], heard: Sequence[str]) -> float:
    return sum(map(_errors, right, heard)) / _word_count(right)
