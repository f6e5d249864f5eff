"""Tiny vision-language models with their processors."""

import numpy as np
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from .configs import GEMMA4, GEMMA4_EXPERTS, QWEN3_5, QWEN3_5_EXPERTS, TEXT

_MARKS = ["<pad>", "<bos>", "<end>"]
_TOWER = {"hidden_size": 64, "intermediate_size": 128}
_QWEN_TOWER = _TOWER | {"depth": 2, "num_heads": 2, "out_hidden_size": 128, "num_position_embeddings": 16}
_GEMMA_TOWER = _TOWER | {"num_hidden_layers": 2, "num_attention_heads": 2}
_GEMMA4_TOWER = _GEMMA_TOWER | {"num_key_value_heads": 2, "head_dim": 32, "position_embedding_size": 128}
_AXES = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [8, 5, 3], "mrope_interleaved": True}
_PARTIAL_AXES = {"rope_parameters": _AXES | {"mrope_section": [4, 2, 2], "partial_rotary_factor": 0.5}}
_HEARING = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "output_proj_dims": 96}
# The type, and the fields of its text, of its vision tower and of the rest.
SEEING = {
    "qwen3_5": ("qwen3_5", QWEN3_5 | _PARTIAL_AXES | {"mtp_num_hidden_layers": 1}, _QWEN_TOWER, {}),
    "qwen3_5_moe": ("qwen3_5_moe", QWEN3_5_EXPERTS | _PARTIAL_AXES, _QWEN_TOWER, {"tie_word_embeddings": True}),
    "qwen3_vl": ("qwen3_vl", {"rope_parameters": _AXES}, _QWEN_TOWER | {"deepstack_visual_indexes": [0, 1]}, {}),
    "gemma3": (
        "gemma3",
        {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"], "query_pre_attn_scalar": 32},
        _GEMMA_TOWER | {"image_size": 64, "patch_size": 8, "vision_use_head": False},
        {"mm_tokens_per_image": 16},
    ),
    "gemma4": ("gemma4", GEMMA4, _GEMMA4_TOWER | {"use_clipped_linears": True}, {"audio_config": _HEARING}),
    "gemma4_moe": (
        "gemma4",
        GEMMA4_EXPERTS | {"use_bidirectional_attention": "vision", "sliding_window": 80},
        _GEMMA4_TOWER | {"standardize": True},
        {},
    ),
}


def _template(picture):
    content = "{% if m.content is string %}{{ m.content }}{% else %}{% for c in m.content %}"
    content += "{% if c.type == 'image' %}" + picture + "{% else %}{{ c.text }}{% endif %}{% endfor %}{% endif %}"
    return "{% for m in messages %}{{ m.role }}: " + content + "<end>{% endfor %}assistant:"


def byte_tokenizer(marks=(), picture="", **named):
    words = [*_MARKS, *marks, *sorted(pre_tokenizers.ByteLevel.alphabet()), "th"]
    core = Tokenizer(models.BPE({word: index for index, word in enumerate(words)}, [("t", "h")]))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens([*_MARKS, *marks])
    roles = {"pad_token": "<pad>", "bos_token": "<bos>", "eos_token": "<end>", "extra_special_tokens": named}
    return hf.PreTrainedTokenizerFast(tokenizer_object=core, chat_template=_template(picture), **roles)


def _processor(kind):
    """And the config's ids of its tokens."""
    if kind.startswith("qwen"):
        marks = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
        words = byte_tokenizer(marks, "<|vision_start|><|image_pad|><|vision_end|>")
        images = hf.Qwen2VLImageProcessor(patch_size=16, size={"shortest_edge": 4096, "longest_edge": 16384})
        ids = {"vision_start_token_id": 3, "vision_end_token_id": 4, "image_token_id": 5, "video_token_id": 6}
        return hf.Qwen3VLProcessor(images, words, hf.Qwen3VLVideoProcessor(), chat_template=words.chat_template), ids
    if kind == "gemma3":
        named = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
        words = byte_tokenizer(named.values(), "<start_of_image>", **named)
        images = hf.Gemma3ImageProcessor(size={"height": 64, "width": 64})
        ids = {"boi_token_index": 3, "eoi_token_index": 4, "image_token_index": 5}
        return hf.Gemma3Processor(images, words, words.chat_template, 16), ids
    named = {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>"}
    named |= {"boa_token": "<|audio>", "eoa_token": "<audio|>", "audio_token": "<|audio|>"}
    words = byte_tokenizer([*named.values(), "<|video|>"], "<|image|>", **named)
    names = "boi_token_id", "eoi_token_id", "image_token_id", "boa_token_id", "eoa_token_index", "audio_token_id"
    parts = hf.Gemma4AudioFeatureExtractor(), hf.Gemma4ImageProcessor(max_soft_tokens=70), words
    processor = hf.Gemma4Processor(*parts, hf.Gemma4VideoProcessor(), words.chat_template, image_seq_length=70)
    return processor, {name: token for token, name in enumerate((*names, "video_token_id"), 3)}


def write_seeing(name, folder, dtype=torch.float32):
    kind, text, tower, rest = SEEING[name]
    processor, ids = _processor(kind)
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(kind, text_config=TEXT | text, vision_config=dict(tower), **ids, **rest)
    model = hf.AutoModelForImageTextToText.from_config(config)
    for tensor, values in model.state_dict().items():
        if tensor.endswith(("_min", "_max")):
            values.fill_(1.5 if tensor.endswith("_max") else -1.2)
        elif values.ndim == 1 or tensor.endswith(("projection_weight", "embedding_table")):
            values += torch.randn_like(values) / 8
    model.to(dtype).save_pretrained(folder)
    processor.save_pretrained(folder)
    if text.get("mtp_num_hidden_layers"):
        _add_a_draft_layer(folder / "model.safetensors")
    return folder


def _add_a_draft_layer(file):
    """transformers has no such layer, and so saves none."""
    tensors, last = load_file(file), "model.language_model.layers.1."
    gains = tensors["model.language_model.norm.weight"]
    tensors |= {name.replace(last, "mtp.layers.0."): each.clone() for name, each in tensors.items() if last in name}
    tensors |= {f"mtp.{name}.weight": gains.clone() for name in ("norm", "pre_fc_norm_hidden", "pre_fc_norm_embedding")}
    tensors["mtp.fc.weight"] = (torch.randn(len(gains), 2 * len(gains)) / 20).to(gains.dtype)
    save_file(tensors, file, {"format": "pt"})


def write_photos(folder, count=3, size=(96, 64)):
    folder.mkdir()
    for index in range(count):
        patches = np.random.default_rng(index).integers(0, 255, (8, 8, 3), np.uint8)
        Image.fromarray(patches).resize(size).save(folder / f"{index}.png")
    return folder


def in_torch(checkpoint):
    return hf.AutoModelForImageTextToText.from_pretrained(checkpoint, dtype=torch.float32).eval()


def processed(checkpoint, picture, question):
    processor = hf.AutoProcessor.from_pretrained(checkpoint)
    turn = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}]
    text = processor.apply_chat_template(turn, add_generation_prompt=True)
    return processor(text=[text], images=[Image.open(picture)], return_tensors="pt")
