"""The flags of every command that takes a model by its name."""

from argparse import ArgumentParser, _ActionsContainer

from .paths import name_or_path, path

MODEL = (
    "a Hugging Face id, a folder (a checkpoint, a LoRA adapter or an exported model), "
    "or a .gguf, .xml, .onnx or .tflite file"
)


def add_source_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("reading a checkpoint")
    add_place_flags(group)
    group.add_argument("--variant", metavar="NAME", help="the weights to read, such as fp16 for model.fp16.safetensors")
    group.add_argument("--adapter", type=name_or_path, metavar="DIR", help="merge this PEFT LoRA folder or id")
    group.add_argument("--task", help="the task to export for (default: found from the model)")
    group.add_argument("--exporter", help="direct or optimum (default: direct, if it understands the model)")
    group.add_argument(
        "--isolated-export",
        action="store_true",
        help="let uv install the packages that optimum needs for this model, apart from yours",
    )
    group.add_argument("--trust-remote-code", action="store_true", help="run code from the model's repository")


def add_place_flags(group: _ActionsContainer) -> None:
    group.add_argument("--revision", metavar="NAME", help="a branch, tag or commit on Hugging Face (default: main)")
    group.add_argument("--subfolder", metavar="DIR", help="where the model lies in its repository or folder")


def add_folder_flags(parser: ArgumentParser) -> None:
    """Those of a command that writes a model's folder."""
    parser.add_argument("-o", "--output", type=path, metavar="DIR", help="the folder to write, or a NAME.wcz archive")
    parser.add_argument("--force", action="store_true", help="replace outputs that exist; other files beside them stay")
    parser.add_argument(
        "--copy",
        action="append",
        metavar="GLOB",
        help="copy these files of the source too, beside those that loaders read",
    )
    parser.add_argument(
        "--disable-convert-tokenizer",
        action="store_true",
        help="write no tokenizer IR, which only OpenVINO GenAI needs",
    )
