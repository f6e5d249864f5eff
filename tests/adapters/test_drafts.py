"""An EAGLE-3 draft reads the residual stream and the embedding of the model that it drafts for."""

import json

import numpy as np
import openvino as ov
import openvino.opset13 as op
import pytest

from wcompress.runtime.feeds import token_feeds
from wcompress.runtime.runner import Runner

from ..graphs import CORE, gaussian, relative_error
from ..sources.direct.decoders import TOKENS, write_decoder
from .test_adapters import every_step_is_kept  # noqa: F401


def write_draft(folder, width=128):
    """As much of a draft as reads the model's values. GenAI puts the model's table in the place of its own."""
    tokens, streams = op.parameter([-1, -1], np.int64, name="input_ids"), op.parameter([-1, -1, 3 * width], np.float32)
    streams.output(0).set_names({"hidden_states"})
    table = op.constant(np.zeros((512, width), np.float32), name="embed_tokens")
    joined = op.matmul(streams, gaussian(width, 3 * width) / 20, False, True)
    folder.mkdir()
    ov.save_model(ov.Model([op.gather(table, tokens, 0), joined], [tokens, streams]), folder / "openvino_model.xml")
    (folder / "config.json").write_text(json.dumps({"architectures": ["LlamaForCausalLMEagle3"]}))
    return folder


def drafted(draft_folder, model_folder):
    model, draft = (CORE.read_model(folder / "openvino_model.xml") for folder in (model_folder, draft_folder))
    nodes = {node.get_friendly_name(): node for node in model.get_ops()}
    model.add_outputs([nodes[f"__module.model.layers.{index}/aten::add/Add_1"].output(0) for index in range(3)])
    streams = np.concatenate(Runner(model)(token_feeds(model, TOKENS))[1:], -1)
    table = next(node for name, node in nodes.items() if name.endswith("embedding/Gather")).input_value(0)
    (lookup,) = (node for node in draft.get_ops() if node.get_type_name() == "Gather")
    lookup.input(0).replace_source_output(table)
    return [each.copy() for each in Runner(draft)({"input_ids": TOKENS, "hidden_states": streams})]


@pytest.mark.usefixtures("every_step_is_kept")
def test_a_converted_draft_reads_in_the_compressed_model_what_it_did_in_the_original(cli, tmp_path):
    source, draft = write_decoder("llama", tmp_path / "in", num_hidden_layers=3), write_draft(tmp_path / "draft")
    floats, model, converted = (tmp_path / name for name in ("floats", "model", "converted"))
    assert cli("compress", source, "-o", floats, "--weight-format", "fp32")[0] == 0
    assert cli("compress", source, "-o", model, "--effort", "best", "--samples", 16, "--tokens", 64)[0] == 0
    status, out, error = cli("adapter", draft, "--for", model, "-o", converted)
    assert (status, "2 of the adapter's 2 layers" in out) == (0, True), error
    for wanted, unfitted, fitted in zip(*map(drafted, (draft, draft, converted), (floats, model, model)), strict=True):
        assert relative_error(fitted, wanted) < 0.05 < 0.2 < relative_error(unfitted, wanted)

    for given, cause in ((converted, "converted already"), (write_draft(tmp_path / "other", 96), "for another model")):
        status, _, error = cli("adapter", given, "--for", model, "-o", tmp_path / "again")
        assert status != 0
        assert cause in error[0]
