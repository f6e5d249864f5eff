"""Small random-weight checkpoints of architectures whose real ones are too large for a test."""

import json

import tokenizers
import torch
import transformers as hf

from wcompress.data.tokens import builtin_passages

from .sources.direct.configs import TEXT

ENCODER = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 2}
CHAT_TEMPLATE = "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
WITH_PICTURES = CHAT_TEMPLATE.replace(
    "{{ m.content }}",
    "{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}{% endif %}",
)


def small_tokenizer():
    model = tokenizers.ByteLevelBPETokenizer()
    specials = ["<pad>", "<s>", "</s>", "<image>"]
    model.train_from_iterator(builtin_passages("evaluation"), 512, show_progress=False, special_tokens=specials)
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(model.to_str()),
        pad_token="<pad>",
        bos_token="<s>",
        eos_token="</s>",
        chat_template=CHAT_TEMPLATE,
    )


def small_diffusion_pipeline():
    import diffusers

    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    words = ["<|startoftext|>", "<|endoftext|>", *letters, *(f"{letter}</w>" for letter in letters)]
    tokenizer = hf.CLIPTokenizer(
        vocab={word: index for index, word in enumerate(words)}, merges=[], model_max_length=16
    )
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = hf.CLIPTextModel(hf.CLIPTextConfig(vocab_size=len(words), bos_token_id=0, eos_token_id=1, **sizes))
    blocks = {"down_block_types": ["CrossAttnDownBlock2D"], "up_block_types": ["CrossAttnUpBlock2D"]}
    unet = diffusers.UNet2DConditionModel(
        8, block_out_channels=[32], layers_per_block=1, cross_attention_dim=64, **blocks
    )
    vae, scheduler = (
        diffusers.AutoencoderKL(block_out_channels=[32]),
        diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
    )
    return diffusers.StableDiffusionPipeline(vae, text, tokenizer, unet, scheduler, None, None, None, False)


def write_checkpoint(kind, folder):
    torch.manual_seed(0)
    if kind == "diffusion":
        small_diffusion_pipeline().save_pretrained(folder)
        return folder
    if kind == "llava":
        vision = hf.CLIPVisionConfig(
            hidden_size=64,
            intermediate_size=128,
            num_hidden_layers=2,
            num_attention_heads=2,
            image_size=32,
            patch_size=8,
        )
        config = hf.LlavaConfig(
            vision_config=vision, text_config=hf.LlamaConfig(**TEXT), image_token_index=3, image_seq_length=16
        )
        model = hf.LlavaForConditionalGeneration(config)
        images = hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
        extra = {"patch_size": 8, "vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
        hf.LlavaProcessor(images, small_tokenizer(), chat_template=WITH_PICTURES, **extra).save_pretrained(folder)
    elif kind == "vit":
        model = hf.ViTForImageClassification(hf.ViTConfig(image_size=32, patch_size=8, num_labels=10, **ENCODER))
        hf.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    elif kind == "bert":
        model = hf.BertForSequenceClassification(hf.BertConfig(vocab_size=512, num_labels=3, **ENCODER))
        small_tokenizer().save_pretrained(folder)
    elif kind == "wav2vec2":
        letters = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ABCDEFGHIJK"]
        folder.mkdir(exist_ok=True)
        (folder / "vocab.json").write_text(json.dumps({letter: index for index, letter in enumerate(letters)}))
        tokenizer = hf.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"))
        hf.Wav2Vec2Processor(hf.Wav2Vec2FeatureExtractor(), tokenizer).save_pretrained(folder)
        model = hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(vocab_size=len(letters), conv_dim=[32] * 7, **ENCODER))
    elif kind == "t5":
        sizes = {"d_model": 64, "d_kv": 32, "d_ff": 128, "num_layers": 1, "num_heads": 2}
        model = hf.T5ForConditionalGeneration(hf.T5Config(vocab_size=512, decoder_start_token_id=0, **sizes))
        small_tokenizer().save_pretrained(folder)
    else:
        experts = {"num_local_experts": 4, "num_experts_per_tok": 2} if kind == "mixtral" else {}
        model = hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model(kind, **TEXT, **experts))
        small_tokenizer().save_pretrained(folder)
    for name, parameter in model.named_parameters():
        if "norm" in name and name.endswith("weight"):  # the exporter drops gains that are all one
            parameter.data = torch.exp(torch.randn_like(parameter) / 3)
    model.save_pretrained(folder)
    return folder
