"""The exporting process. hub.py starts it."""

import json
import sys
from pathlib import Path

from ..quiet import block_telemetry
from .hub import FAILURE


def model(source: str, output: str, task: str, trust_remote_code: bool) -> None:
    from optimum.exporters.openvino import main_export
    from optimum.intel import OVConfig

    # An empty config keeps the checkpoint's own float type. With none at all, large models are exported as int8.
    main_export(source, output, task, ov_config=OVConfig(), convert_tokenizer=True, trust_remote_code=trust_remote_code)


def tokenizer(folder: str, generates: bool, trust_remote_code: bool) -> None:
    from optimum.exporters.openvino.convert import export_tokenizer
    from transformers import AutoTokenizer

    loaded = AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)
    export_tokenizer(loaded, Path(folder), task="text-generation" if generates else None)


def _explained(error: Exception) -> str:
    message = " ".join(str(error).split())
    if "trust_remote_code" in message:
        return "it needs code from its own repository. If you trust that code, pass --trust-remote-code."
    if type(error).__name__ in ("RepositoryNotFoundError", "HFValidationError"):
        return "there is no such file or folder, and Hugging Face has no such model (or it is private)."
    return f"{type(error).__name__}: {message[:600]}"


if __name__ == "__main__":
    block_telemetry()
    job, *arguments = json.loads(sys.argv[1])
    try:
        (model if job == "model" else tokenizer)(*arguments)
    except Exception as error:
        sys.exit(f"\n{FAILURE}{_explained(error)}")
