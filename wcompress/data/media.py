"""Images and audio clips as a model's inputs."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..primitives.errors import WcompressError
from ..system.quiet import import_transformers

Feeds = dict[str, NDArray[Any]]
T = TypeVar("T")

MAX_CLIP_SECONDS = 30  # longer clips are cut


@dataclass(frozen=True)
class Media:
    path: Path
    text: str | None = None  # a picture's prompt, or what is said in a clip
    fields: Mapping[str, Any] = field(default_factory=dict, compare=False)  # of its row in a table


def spread(items: Sequence[T], count: int) -> list[T]:
    """Evenly spaced, since a sorted folder tends to hold one class after another."""
    return [items[index] for index in np.linspace(0, len(items) - 1, min(count, len(items))).astype(int)]


def has_processor(folder: Path | None) -> bool:
    return folder is not None and any(
        (folder / f"{kind}_config.json").is_file() for kind in ("preprocessor", "processor")
    )


def read_image(path: Path) -> Any:
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as opened:
            return ImageOps.exif_transpose(opened).convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise WcompressError(f"Cannot read the image {path}: {error}") from None


def made_up_images(count: int) -> Iterator[Any]:
    """Smooth patches of colour, which are nearer to photographs than noise is."""
    from PIL import Image

    rng = np.random.default_rng(0)
    for _ in range(count):
        side = int(rng.integers(4, 32))
        patches = Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8))
        yield patches.resize((256, 256), Image.Resampling.BICUBIC)


def image_processor(folder: Path, trust_remote_code: bool) -> Callable[[Any], Feeds]:
    processor = load_processor("AutoImageProcessor", folder, trust_remote_code)
    return lambda image: dict(processor(images=image, return_tensors="np"))


def named_image_processor(name: str, folder: Path) -> Callable[[Any], Feeds]:
    """In the form that needs only Pillow, which transformers 4 has under the plain name."""
    processor = load_processor(f"{name}Pil" if hasattr(import_transformers(), f"{name}Pil") else name, folder, False)
    return lambda image: dict(processor(images=image, return_tensors="np"))


def resampled(samples: NDArray[Any], rate: int, wanted: int) -> NDArray[Any]:
    import soxr

    return np.asarray(soxr.resample(samples, rate, wanted)) if rate != wanted else samples


def resized(image: Any, shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    """For a model with no preprocessor config: its own size and layout, with floats from -1 to 1."""
    channels_last = shape[-1] == 3
    height, width = shape[1:3] if channels_last else shape[2:]
    pixels = np.asarray(image.resize((width, height)))
    pixels = pixels if channels_last else pixels.transpose(2, 0, 1)
    if dtype != np.uint8:
        pixels = pixels.astype(np.int16) - 128 if dtype.kind == "i" else pixels / 127.5 - 1
    return np.broadcast_to(pixels, shape).astype(dtype)


class AudioProcessor:
    def __init__(self, folder: Path, trust_remote_code: bool) -> None:
        self._extractor = load_processor("AutoFeatureExtractor", folder, trust_remote_code)
        self._rate = int(self._extractor.sampling_rate)

    def read(self, path: Path) -> Feeds:
        import soundfile

        try:
            with soundfile.SoundFile(path) as file:
                rate, samples = file.samplerate, file.read(MAX_CLIP_SECONDS * file.samplerate, always_2d=True)
        except soundfile.SoundFileError as error:
            raise WcompressError(f"Cannot read the clip {path}: {error}") from None
        if not len(samples):
            raise WcompressError(f"The clip {path} is empty.")
        return self._features(resampled(samples.mean(1), rate, self._rate))

    def made_up(self, count: int) -> Iterator[Feeds]:
        """Bursts of gliding harmonics over faint noise."""
        rng, time = np.random.default_rng(0), np.arange(4 * self._rate) / self._rate
        for _ in range(count):
            phase = 2 * math.pi * rng.uniform(90, 250) * (time + 0.02 * np.sin(rng.uniform(2, 9) * time))
            voice = sum(rng.random() / harmonic * np.sin(harmonic * phase) for harmonic in range(1, 20))
            yield self._features(
                0.1 * voice * np.maximum(np.sin(20 * time), 0) + 0.003 * rng.standard_normal(len(time))
            )

    def _features(self, samples: NDArray[Any]) -> Feeds:
        return dict(self._extractor(samples.astype(np.float32), sampling_rate=self._rate, return_tensors="np"))


def load_processor(kind: str, folder: Path, trust_remote_code: bool) -> Any:
    transformers = import_transformers()
    transformers.logging.set_verbosity_error()
    try:
        return getattr(transformers, kind).from_pretrained(folder, trust_remote_code=trust_remote_code)
    except ImportError:  # transformers is always installed, but not what its processors need
        raise WcompressError("The model's preprocessor needs Torch. Install wcompress[hf].") from None
    except (OSError, ValueError) as error:
        raise WcompressError(f"Cannot load the preprocessor in {folder}: {str(error).splitlines()[0]}") from None
