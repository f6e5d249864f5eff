"""A new mixer needs only its own class and a family's record."""

import json
from dataclasses import replace

import pytest
import torch
import transformers as hf
from safetensors.torch import save_file

from wcompress import WcompressError
from wcompress.sources.checkpoint.tensors import NotUnderstood
from wcompress.sources.direct.decoders.families import FAMILIES
from wcompress.sources.direct.nodes import END, i64

from ...graphs import CORE, relative_error
from .decoders import EXACT, TOKENS, built, logits_step_by_step

RANK = 8


class RunningSum:
    """A mixer that sums a projection of all the tokens so far, so its state has one size."""

    def __init__(self, fields, blocks):
        kinds = fields.items("layer_types")
        self.blocks = [index for index in blocks if kinds[index] == "running_sum"]
        self._width = fields.size("hidden_size")
        self._rank = fields.size("sum_rank")

    def output(self, context, block, index, source):
        scope = block / "summing"
        state, past = context.read_state(index, "sum", [1, self._rank])
        terms = context.layers.linear(scope / "in_proj", source, self._rank)
        sums = scope.add(past, scope("cumsum", "CumSum", terms, i64(1)))
        context.write_state(state, scope.slice(sums, -1, END, 1))
        return context.layers.linear(scope / "out_proj", sums, self._width)


class RunningSumInTorch(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.in_proj = torch.nn.Linear(width, RANK, bias=False)
        self.out_proj = torch.nn.Linear(RANK, width, bias=False)

    def forward(self, hidden_states, **_):
        return self.out_proj(self.in_proj(hidden_states).cumsum(1)), None


@pytest.fixture(autouse=True)
def hybrid_family(monkeypatch):
    qwen = FAMILIES["qwen2"]
    monkeypatch.setitem(FAMILIES, "hybrid", replace(qwen, mixers=[RunningSum, *qwen.mixers]))


def write_hybrid(qwen, folder, index, **changes):
    """Writes a Qwen2 with a running sum in the block of that index, and returns it as a Torch model."""
    model = hf.AutoModelForCausalLM.from_pretrained(qwen, dtype=torch.float32)
    torch.manual_seed(0)
    model.model.layers[index].self_attn = RunningSumInTorch(model.config.hidden_size)
    tensors = {
        name.replace(f".{index}.self_attn.", f".{index}.summing."): tensor
        for name, tensor in model.state_dict().items()
    }
    kinds = list(model.config.layer_types)
    kinds[index] = "running_sum"
    config = json.loads((qwen / "config.json").read_text())
    config |= {"model_type": "hybrid", "dtype": "float32", "layer_types": kinds, "sum_rank": RANK, **changes}
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))
    return model


@pytest.mark.parametrize(("summing", "attending"), [(0, 1), (1, 0)])
def test_a_new_mixer_runs_beside_attention_with_a_state_of_its_own(decoder, tmp_path, summing, attending):
    reference = write_hybrid(decoder("qwen2"), tmp_path / "in", summing)
    model = built(tmp_path / "in", tmp_path / "out")
    caches = {f"past_key_values.{attending}.{kind}present.{attending}.{kind}" for kind in ("key", "value")}
    assert {variable.info.variable_id for variable in model.get_variables()} == {
        f"past_key_values.{summing}.sumpresent.{summing}.sum",
        *caches,
    }
    with torch.no_grad():
        expected = reference(torch.from_numpy(TOKENS[:1]), use_cache=False).logits.numpy()
    assert relative_error(logits_step_by_step(CORE.compile_model(model, "CPU", EXACT), rows=1), expected) < 2e-5


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"sum_rank": 4}, WcompressError, r"summing.in_proj.weight has the shape \[8, 128\], .* asks for \[4, 128\]"),
        ({"layer_types": ["full_attention"] * 2}, NotUnderstood, "it holds model.layers.0.summing.in_proj.weight"),
        ({"layer_types": ["running_sum"] * 2}, NotUnderstood, "holds model.layers.1.self_attn"),
        (
            {"layer_types": ["running_sum", "full_attention", "running_sum"], "num_hidden_layers": 3},
            WcompressError,
            "lacks .*model.layers.2.summing.in_proj.weight",
        ),
        ({"layer_types": ["running_sum", "mamba"]}, NotUnderstood, "sets layer_types"),
        ({"sum_decay": 0.5}, NotUnderstood, "sets sum_decay"),
    ],
)
def test_a_new_mixers_tensors_and_fields_are_accounted_for(decoder, tmp_path, changes, error, message):
    write_hybrid(decoder("qwen2"), tmp_path / "in", 0, **changes)
    with pytest.raises(error, match=message):
        built(tmp_path / "in", tmp_path / "out")
