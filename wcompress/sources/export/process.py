"""The exporting process. launch.py starts it."""

import gc
import json
import re
import shutil
import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from ...primitives.errors import WcompressError
from ...system.quiet import block_telemetry, hidden
from ...system.text import read_config, read_text
from ..jobs import serve
from ..place import locate
from ..preprocessors import complete_export
from .launch import NEEDS
from .patches import EXPORT_MODELS, Mismatch, find
from .timm import export_timm, is_timm

_MAX_MODULES_CHARACTERS = 1_000_000
# Tried first and in this order, since many such architectures are registered for other tasks too.
_GENERATING = {
    "image-text-to-text": ("MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES", "AutoModelForImageTextToText"),
    "automatic-speech-recognition": ("MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES", "AutoModelForSpeechSeq2Seq"),
    "text2text-generation": ("MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES", "AutoModelForSeq2SeqLM"),
    "text-generation": ("MODEL_FOR_CAUSAL_LM_MAPPING_NAMES", "AutoModelForCausalLM"),
}


def model(
    source: str, output: str, task: str, trust_remote_code: bool, links: bool = False, variant: str | None = None
) -> list[str]:
    """Returns what the user should be told."""
    folder = Path(output)
    if is_timm(source):
        export_timm(source, folder, task)
        return []
    from .mapped import leaving_weights_mapped

    _check_version(source)
    if task == "auto":
        task = _found_task(source, trust_remote_code)
    if not Path(source).exists() and (place := locate(source)).forms:
        place.fetch_weights()  # optimum then finds them in the cache, and a busy server has been asked again
    export = partial(_export, source, folder, task, trust_remote_code, variant)
    if not links:
        return export(nullcontext())
    before = set(folder.glob("*"))
    try:
        return export(leaving_weights_mapped(folder, "expert" in str(_config_of(source))))
    except Mismatch as mismatch:
        note = (
            f"The weights could not be left in the checkpoint's files: {mismatch}. The model was exported in the plain "
            "way, which needs memory and disk for a float copy of it."
        )
    for made in set(folder.glob("*")) - before:
        shutil.rmtree(made) if made.is_dir() else made.unlink()
    gc.collect()  # the first attempt's model
    return [note, *export(nullcontext())]


def _export(
    source: str,
    output: Path,
    task: str,
    trust_remote_code: bool,
    variant: str | None,
    patches: AbstractContextManager[None],
) -> list[str]:
    from optimum.exporters.openvino import main_export
    from optimum.intel import OVConfig

    from .loading import Loads

    config = OVConfig()  # it keeps the checkpoint's own float type; with none, large models are exported as int8
    loads = Loads(source)
    with loads.checked(), patches:
        main_export(
            source,
            output,
            task,
            ov_config=config,
            convert_tokenizer=True,
            trust_remote_code=trust_remote_code,
            variant=variant,
        )
    loads.check_export(output)
    (place := locate(source)).fetch_settings()
    return loads.notes + complete_export(place.path, output)


@cache
def _config_of(source: str) -> dict[str, Any]:
    from transformers import PretrainedConfig  # the spelling that versions 4 and 5 both have

    try:
        return dict(PretrainedConfig.get_config_dict(source)[0])
    except (OSError, ValueError):  # a diffusion pipeline, or a fault that the export will name
        return {}


def _import_exporter_for(source: str) -> None:
    """Without two packages that it would import for other work, in a third of the time. Later imports find them."""
    # transformers 4 looks for sklearn as it is imported, so that must be hidden before the config is read.
    with hidden("sklearn"), hidden(*["diffusers"] * ("model_type" in _config_of(source))), suppress(Mismatch):
        find(EXPORT_MODELS)


def _check_version(source: str) -> None:
    """optimum checks it too, but only once the model is fetched and loaded."""
    import optimum.exporters.openvino  # noqa: F401  # it registers the architectures with TasksManager
    from optimum.exporters.tasks import TasksManager
    from packaging.version import Version
    from transformers import __version__ as installed

    try:
        kind = _config_of(source)["model_type"]
        tasks = TasksManager.get_supported_tasks_for_model_type(kind, "openvino", None, "transformers")
    except (KeyError, ValueError):
        return
    classes, have = [getattr(each, "func", None) for each in tasks.values()], Version(installed)
    least, most = ({getattr(each, f"{end}_TRANSFORMERS_VERSION", None) for each in classes} for end in ("MIN", "MAX"))
    if least and all(limit and have < Version(str(limit)) for limit in least):
        raise WcompressError(_need(str(max(map(Version, map(str, least)))), installed, is_most=False))
    if most and all(limit and have > Version(str(limit)) for limit in most):
        raise WcompressError(_need(str(min(map(Version, map(str, most)))), installed, is_most=True))


def _found_task(source: str, trust_remote_code: bool) -> str:
    """optimum finds none for a folder. For an id it takes the Hub's tag, which may name no task that it exports."""
    if Path(source).is_dir():
        return _task_of(Path(source), trust_remote_code)
    (place := locate(source)).fetch_settings()
    try:
        return _task_of(place.path, trust_remote_code)
    except (WcompressError, KeyError, OSError, ValueError):  # a model of another library than transformers
        return "auto"


def _task_of(folder: Path, trust_remote_code: bool) -> str:
    import optimum.exporters.openvino  # noqa: F401  # it registers the architectures with TasksManager
    import transformers
    from optimum.exporters.tasks import TasksManager
    from transformers.models.auto import modeling_auto

    if pipeline := read_config(folder / "model_index.json").get("_class_name"):
        return str(TasksManager.infer_task_from_model(type(pipeline, (), {"__module__": "diffusers"})))
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)
    architecture, automatic = (config.architectures or [""])[0], getattr(config, "auto_map", {})
    modules = folder / "modules.json"
    if modules.is_file() and "Pooling" in read_text(modules, _MAX_MODULES_CHARACTERS):
        return "feature-extraction"  # an embedder, whatever head the checkpoint was trained with
    for task, (mapping, auto_class) in _GENERATING.items():
        if architecture in getattr(modeling_auto, mapping).values() or auto_class in automatic:
            supported = TasksManager.get_supported_tasks_for_model_type(
                config.model_type, "openvino", None, "transformers"
            )
            for name in (f"{task}-with-past", task):
                if name in supported:
                    return name
    if not hasattr(transformers, architecture):
        raise WcompressError("its config.json names no known architecture. Name the task with `task`.")
    return str(TasksManager.infer_task_from_model(getattr(transformers, architecture)))


def _explained(error: Exception) -> str:
    message = " ".join(str(error).split())
    if isinstance(error, WcompressError):
        return message
    if "trust_remote_code" in message:
        return "it needs code from its own repository. If you trust that code, pass `trust_remote_code`."
    if limit := re.search(r"version of Transformers.*(Max|Min)imum required is ([\d.]*\d).*got: (\S+)", message):
        return _need(limit[2], limit[3], is_most=limit[1] == "Max")
    if limit := re.search(r"requires `transformers(?:>=[^,`]*,)?([<>=])=([\d.*]+)`, but transformers==(\S+)", message):
        return _need(limit[2].replace("*", "99"), limit[3], is_most=limit[1] != ">")  # from optimum-intel 2.4 on
    if unknown := re.search(r"export an? (\S+) model, that is a custom or unsupported architecture", message):
        return (
            f"optimum has no export for the architecture {unknown[1]}. An ONNX file of the model does work: take one "
            "that is published, or write one with torch.onnx.export, and give that file as the model."
        )
    return f"{type(error).__name__}: {message[:600]}"


def _need(limit: str, installed: str, is_most: bool) -> str:
    """Of the versions from a least one on, the first are the likeliest to have been tested."""
    wanted = f"<={limit}" if is_most else f"~={'.'.join([*limit.split('.'), '0', '0'][:3])}"
    return f"{NEEDS}transformers{wanted}, not {installed}"


def _job(source: str, *more: Any) -> list[str]:
    if not is_timm(source):
        _import_exporter_for(source)
    return model(source, *more)


if __name__ == "__main__":
    sys.path[:0] = sys.argv[2:]
    block_telemetry()
    gc.set_threshold(200_000)  # imports make millions of objects, and next to no garbage
    serve(partial(_job, *json.loads(sys.argv[1])), _explained)
