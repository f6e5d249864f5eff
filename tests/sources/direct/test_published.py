"""Real configs carry fields that generated ones lack. Only their sizes are shrunk here."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf

from wcompress.runtime.feeds import token_feeds
from wcompress.runtime.language import LanguageModel, language_roles
from wcompress.runtime.runner import Runner
from wcompress.sources.checkpoint.open import open_checkpoint
from wcompress.sources.direct.export import build, model_of

from ...graphs import relative_error

CONFIGS = sorted((Path(__file__).parents[2] / "golden/configs").glob("*.json"))
DEPTH = 6
TOKENS = np.random.default_rng(0).integers(8, 300, (1, 1100))  # past every window
SMALL = {
    "vocab_size": 320,
    **dict.fromkeys(("hidden_size", "out_hidden_size", "q_lora_rank", "kv_lora_rank", "block_ff_dim"), 64),
    **dict.fromkeys(("intermediate_size", "moe_intermediate_size", "shared_expert_intermediate_size"), 32),
    **dict.fromkeys(("num_attention_heads", "num_heads", "linear_num_value_heads", "mamba_n_heads"), 2),
    **dict.fromkeys(("num_key_value_heads", "num_global_key_value_heads", "linear_num_key_heads"), 2),
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), 16),
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim", "mamba_d_state", "position_embedding_size"), 16),
    **{"num_hidden_layers": DEPTH, "depth": 3, "shared_intermediate_size": 32, "mamba_d_head": 64},
}


def shrunk(config):
    def small(name, value):
        if isinstance(value, dict):
            return shrunk(value)
        if name == "deepstack_visual_indexes":
            return list(range(len(value)))
        if name == "pad_token_id" and value:
            return 0
        return value[:DEPTH] if name == "layer_types" else value and SMALL.get(name, value)

    return {
        name: small(name, value) for name, value in config.items() if name not in ("quantization_config", "auto_map")
    }


@pytest.mark.parametrize("file", CONFIGS, ids=lambda file: file.stem)
@pytest.mark.first_case
def test_a_published_config_is_understood_and_gives_the_outputs_of_transformers(tmp_path, file):
    published, source = json.loads(file.read_text()), tmp_path / "in"
    model_of(published, None)
    source.mkdir()
    (source / "config.json").write_text(text := json.dumps(shrunk(published)))
    torch.manual_seed(0)
    config = hf.AutoConfig.from_pretrained(source)
    getattr(hf, published["architectures"][0])(config).bfloat16().save_pretrained(source)
    (source / "config.json").write_text(text)
    model = getattr(hf, published["architectures"][0]).from_pretrained(source, dtype=torch.float32)

    parts = build(open_checkpoint(source, tmp_path), tmp_path)[0].read()
    tokens = TOKENS[:, :512] if published["model_type"] == "bert" else TOKENS
    if roles := language_roles(parts):
        found = LanguageModel(parts, roles).step(tokens)
    else:
        (found,) = Runner(parts[""])(token_feeds(parts[""], tokens))
    with torch.no_grad():
        wanted = model(torch.from_numpy(tokens), use_cache=False)[0].numpy()
    # A router's near tie may go the other way for a token here and there.
    errors = list(map(relative_error, found[0], wanted[0]))
    assert max(np.median(errors), np.median(errors[-64:])) < 1e-3
