"""A model's files before and after a run."""

import openvino as ov

from ..cli.test_cli import contents

BEST = ("--mode", "int4_asym", "--effort", "best", "--samples", "8", "--tokens", "64")


def saved(model, folder):
    ov.save_model(model, folder / "float" / "model.xml", compress_to_fp16=False)
    return folder / "float" / "model.xml"


def model_files(folder):
    """The record holds the time that the run took."""
    return {name: data for name, data in contents(folder).items() if name != "wcompress.json"}
