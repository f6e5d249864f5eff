"""A repository on Hugging Face. huggingface_hub fetches the files that are needed, and says where they lie."""

import logging
import time
import warnings
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TypeVar

from huggingface_hub import HfApi, constants, errors, hf_hub_download, snapshot_download, utils
from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

from ..primitives.errors import WcompressError, warn
from ..system.terminal import progress, shows_bars

T = TypeVar("T")

_LOG_IN = "log in with 'hf auth login', or set HF_TOKEN"
_AT_ONCE = 8
_BUSY = (429, 500, 502, 503, 504)
_PAUSES = (1, 4)  # seconds


@dataclass
class Repository:
    """Its files all come from one commit: that of the first which is fetched."""

    id: str
    revision: str | None
    names: frozenset[str]  # of all its files, or of those in the cache if it is `unreached`
    unreached: str | None = None  # why, as a clause
    _snapshot: Path | None = None

    @classmethod
    def open(cls, model_id: str, revision: str | None) -> "Repository":
        listing = partial(HfApi().model_info, model_id, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        try:
            with _quietly():
                files = _again_if_busy(listing).siblings or ()
            return cls(model_id, revision, frozenset(file.rfilename for file in files))
        except Exception as error:  # each version of the library has an HTTP client, and errors, of its own
            if (folder := _cached_snapshot(model_id, revision)) is None:
                raise _explained(error, model_id, revision) from None
            cause = _cause_of(error)
        if not constants.HF_HUB_OFFLINE:
            message = f"The copy of {model_id} in the cache is used, since {cause}."
            warn(message)
        names = frozenset(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())
        return cls(model_id, revision, names, cause, folder)

    @property
    def folder(self) -> Path:
        """It is known once a file has been fetched. A mirror's index may name another commit than its files do."""
        assert self._snapshot is not None
        return self._snapshot

    @property
    def commit(self) -> str:
        return self.folder.name

    def fetch_settings(self, names: Collection[str]) -> None:
        """Small files, several at a time."""
        with self._fetching(), ThreadPoolExecutor(_AT_ONCE) as pool:
            if names and self._snapshot is None:
                self._download(self._absent(names)[0])
            list(pool.map(self._download, self._absent(names)))

    def fetch_weights(self, names: Collection[str]) -> None:
        """One after another and in this thread, so that Ctrl-C stops them at once."""
        if not (absent := self._absent(names)):
            return
        bars = shows_bars()  # the library's own, which know the bytes
        lines = nullcontext(lambda count: None) if bars else progress(f"Downloading {self.id}", len(absent))
        with self._fetching(bars=bars), lines as advance:
            for name in absent:
                self._download(name)
                advance(1)

    def lacks(self, what: str) -> WcompressError:
        if self.unreached:
            return _not_cached(f"The cache's copy of {self.id} lacks {what}", self.unreached)
        return WcompressError(f"{self.id}{f' at {self.revision}' if self.revision else ''} lacks {what}.")

    def _absent(self, names: Collection[str]) -> list[str]:
        if unknown := sorted(set(names) - self.names):
            raise self.lacks(unknown[0])
        return [name for name in sorted(names) if not (self._snapshot and (self._snapshot / name).is_file())]

    def _download(self, name: str) -> None:
        """By the revision's name, since the cache then keeps which commit that means, for a run that is offline."""

        def snapshot_at(revision: str | None) -> Path:
            file = _again_if_busy(partial(hf_hub_download, self.id, name, revision=revision))
            return Path(file).parents[len(PurePosixPath(name).parts) - 1]

        found = snapshot_at(self.revision)
        self._snapshot = self._snapshot or found
        if found != self._snapshot and snapshot_at(self.commit) != self._snapshot:  # the branch has moved meanwhile
            raise WcompressError(f"{self.id} gives {name} from another commit than its other files. Try again.")

    @contextmanager
    def _fetching(self, bars: bool = False) -> Iterator[None]:
        try:
            with _quietly(bars):
                yield
        except WcompressError:
            raise
        except Exception as error:
            if isinstance(error, errors.RepositoryNotFoundError):
                raise _explained(error, self.id, self.revision) from None
            if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
                raise WcompressError(
                    f"Cannot write to {constants.HF_HUB_CACHE}: {error.strerror}. Set HF_HUB_CACHE to another folder."
                ) from None
            cause = _cause_of(error.__cause__ if isinstance(error.__cause__, Exception) else error)
            raise WcompressError(f"Cannot download {self.id}: {cause}. Try again; whole files are kept.") from None


def _again_if_busy(request: Callable[[], T]) -> T:
    """The library repeats a request for a file's metadata, but not one for a listing, nor a download that gets 503."""
    for pause in _PAUSES:
        try:
            return request()
        except Exception as error:
            if _status_of(error) not in _BUSY and _status_of(error.__cause__) not in _BUSY:
                raise
        time.sleep(pause)
    return request()


def _cached_snapshot(model_id: str, revision: str | None) -> Path | None:
    try:
        return Path(snapshot_download(model_id, revision=revision, local_files_only=True, ignore_patterns="*"))
    except (OSError, ValueError):
        return None


def _explained(error: Exception, model_id: str, revision: str | None) -> WcompressError:
    if isinstance(error, errors.GatedRepoError):
        return WcompressError(f"{model_id} is gated. Ask for access at {constants.ENDPOINT}/{model_id}, and {_LOG_IN}.")
    if isinstance(error, errors.RevisionNotFoundError):
        return WcompressError(f"{model_id} has no branch, tag or commit {revision}. Check `revision`.")
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError) or _status_of(error) == 404:
        return WcompressError(
            f"There is no file or folder {model_id}, and Hugging Face has no such model. Check the name. "
            f"If the model is private, {_LOG_IN}."
        )
    finding = f"{model_id}{f' at {revision}' if revision else ''} is neither a file or folder nor in the cache"
    if _status_of(error) in (401, 403):
        return WcompressError(f"{finding}, and {_cause_of(error)}. Check the name, and {_LOG_IN}.")
    return _not_cached(finding, _cause_of(error))


def _not_cached(finding: str, cause: str) -> WcompressError:
    way_out = "Unset that" if constants.HF_HUB_OFFLINE else "Check the connection"
    return WcompressError(f"{finding}, and {cause}. {way_out}, or give a folder that holds the model.")


def _status_of(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _cause_of(error: Exception) -> str:
    if constants.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE is set"
    if status := _status_of(error):
        return f"{constants.ENDPOINT} answers with the status {status}"
    return f"{constants.ENDPOINT} cannot be reached ({' '.join(str(error).split())[:200] or type(error).__name__})"


@contextmanager
def _quietly(bars: bool = False) -> Iterator[None]:
    """Without the library's log, and without its bars unless they are wanted."""
    verbosity = utils.logging.get_verbosity()
    hides_bars = not bars and not are_progress_bars_disabled()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="huggingface_hub")
        utils.logging.set_verbosity(logging.CRITICAL)
        if hides_bars:
            disable_progress_bars()
        try:
            yield
        finally:
            utils.logging.set_verbosity(verbosity)
            if hides_bars:
                enable_progress_bars()
