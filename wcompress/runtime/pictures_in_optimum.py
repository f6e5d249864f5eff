"""Has optimum show a picture to a model whose way of merging it into the text only optimum knows."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..data import media
from ..data.media import Feeds, Media
from ..data.tokens import Ids
from ..frameworks.openvino.target import LANGUAGE_PART
from ..ir.deferred import materialized
from ..primitives.errors import WcompressError, import_extra
from ..system.quiet import restore_openvino_converter
from .feeds import completed, given_feeds
from .model import LoadedModel

_F32 = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}


class OptimumReader:
    def __init__(self, loaded: LoadedModel, device: str, exact: bool) -> None:
        assert loaded.folder is not None
        self._torch = import_extra("torch", "hf", "Showing pictures to a language model")
        self._language, trust = loaded.parts[LANGUAGE_PART], loaded.trust_remote_code
        self._config = media.load_processor("AutoConfig", loaded.folder, trust)
        vars(self._config).setdefault("pad_token_id", None)  # optimum reads it, and later transformers leave it out
        self._processor = media.load_processor("AutoProcessor", loaded.folder, trust)
        self._tokenizer = media.load_processor("AutoTokenizer", loaded.folder, trust)
        restore_openvino_converter()
        with warnings.catch_warnings(action="ignore"):
            module = import_extra("optimum.intel.openvino.modeling_visual_language", "hf", "Reading pictures")
        if (kind := module.MODEL_TYPE_TO_CLS_MAPPING.get(self._config.model_type)) is None:
            raise WcompressError(f"optimum cannot show pictures to a {self._config.model_type} model. Give text.")
        others = {name: materialized(part) for name, part in loaded.parts.items() if name != LANGUAGE_PART}
        self._seeing = others.keys() - {"text_embeddings"}
        with _as_our_error("put the model's parts together"):
            self._model = kind(
                language_model=self._language.clone(),
                **others,
                config=self._config,
                device=device,
                ov_config=_F32 if exact else None,
                model_save_dir=loaded.folder,
                compile=False,
            )
        self._model.language_model.forward = self._model.language_model.prepare_inputs

    def prompt(self, picture: Media, calls: list[tuple[str, Feeds]] | None = None) -> Feeds:
        image = media.read_image(picture.path)
        with _as_our_error(f"show {picture.path.name} to the model"), self._recorded([] if calls is None else calls):
            tools = self._processor, self._tokenizer, self._config
            return self._feeds(self._model.preprocess_inputs(picture.text, image, *tools))

    def of_text(self, ids: Ids) -> Feeds:
        tokens = self._torch.as_tensor(ids)
        with _as_our_error("embed the model's answer"):
            return self._feeds({"input_ids": tokens, "attention_mask": self._torch.ones_like(tokens)})

    def _feeds(self, arguments: Any) -> Feeds:
        known = {name: np.asarray(value).copy() for name, value in self._model.forward(**arguments).items()}
        return completed(self._language, known, *known["inputs_embeds"].shape[:2])

    @contextmanager
    def _recorded(self, calls: list[tuple[str, Feeds]]) -> Iterator[None]:
        """What optimum gives the parts that see meanwhile."""
        hosts = {name: host for name, host in self._model.components.items() if name in self._seeing}

        def recording(part: str, host: Any) -> Any:
            def infer(inputs: Any, *args: Any, **kwargs: Any) -> Any:
                calls.append((part, {name: np.array(value) for name, value in given_feeds(host.model, inputs).items()}))
                return compiled[part](inputs, *args, **kwargs)

            return infer

        compiled = {}
        for part, host in hosts.items():
            host.compile()
            compiled[part], host.request = host.request, recording(part, host)
        try:
            yield
        finally:
            for part, host in hosts.items():
                host.request = compiled[part]


@contextmanager
def _as_our_error(doing: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each architecture's code raises its own kinds
        cause = " ".join(str(error).split())[:300]
        raise WcompressError(f"optimum cannot {doing}: {cause} Give a dataset of text.") from error
