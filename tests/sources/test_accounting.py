"""An export holds its checkpoint's tensors and files, all of them and nothing made up, or says which it does not."""

import json
import warnings

import pytest
import timm
import torch
import transformers as hf
from optimum.intel import OVModelForCausalLM
from safetensors.torch import load_file, save_file

from wcompress import WcompressError
from wcompress.sources.export import process as export
from wcompress.sources.export.loading import Loads
from wcompress.sources.preprocessors import complete_export

from ..checkpoints import TEXT, small_tokenizer, write_checkpoint
from ..graphs import EXACT
from ..ir.test_companions import POOLING, write

pytestmark = pytest.mark.export

EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
MAMBA = {"layer_types": ["mamba", "attention"], "mamba_n_heads": 8, "mamba_d_head": 32, "mamba_d_state": 16}
BERT = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
UP = "model.layers.1.mlp.up_proj"
EXPERT = "model.layers.1.block_sparse_moe.experts.2.w1.weight"


def language_model(folder, kind="llama", dtype=torch.float32, **more):
    torch.manual_seed(0)
    model = hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model(kind, **TEXT | more))
    model.to(dtype).save_pretrained(folder)
    return folder


def edit(folder, changes, **config):
    """A tensor that is given as None is removed."""
    (file,) = folder.glob("*.safetensors")
    tensors = {name: tensor.clone() for name, tensor in (load_file(file) | changes).items() if tensor is not None}
    save_file(tensors, file, {"format": "pt"})
    write(folder, ["config.json"], json.loads((folder / "config.json").read_text()) | config)
    return folder


def exported(source, task="auto", links=False):
    """The folder and the notes."""
    with warnings.catch_warnings(action="ignore"):
        return source.with_name("out"), export.model(str(source), str(source.with_name("out")), task, False, links)


def notes_on_loading(source, auto_class=hf.AutoModelForCausalLM):
    loads = Loads(str(source))
    with loads.checked():
        auto_class.from_pretrained(source)
    return loads.notes


def refusal(source, task="auto"):
    with pytest.raises(WcompressError) as caught:
        exported(source, task)
    return str(caught.value)


def fp8(*shape):
    return torch.ones(shape).to(torch.float8_e4m3fn)


@pytest.mark.parametrize(
    ("changes", "config", "message"),
    [
        ({f"{UP}.weight": None}, {}, f"lacks {UP}.weight"),
        ({"lm_head.weight": None}, {}, "lacks lm_head.weight"),
        ({"model.norm.weight": None}, {}, "lacks model.norm.weight"),
        ({"model.embed_tokens.weight": None, "lm_head.weight": None}, {"tie_word_embeddings": True}, "embed_tokens"),
        ({f"{UP}.weight": torch.ones(9, 128)}, {}, f"{UP}.weight ([9, 128] where [256, 128] is needed)"),
        ({f"{UP}.bias": torch.ones(256)}, {}, f"holds {UP}.bias"),
        ({"lm_head.bias": torch.ones(512)}, {}, "holds lm_head.bias"),
        ({"model.layers.0.self_attn.q_norm.weight": torch.ones(32)}, {}, "holds model.layers.0.self_attn.q_norm"),
        ({"model.embed_norm.weight": torch.ones(128)}, {}, "holds model.embed_norm.weight"),
        ({}, {"num_hidden_layers": 1}, "holds model.layers.1."),
        ({}, {"num_hidden_layers": 3}, "lacks model.layers.2."),
        ({}, {"tie_word_embeddings": False, "vocab_size": 600}, "wrong shape for lm_head.weight"),
        ({f"{UP}.lora_A.weight": torch.ones(4, 128)}, {}, "Merge the adapter"),
        ({f"{UP}.weight": fp8(256, 128), f"{UP}.weight_scale_inv": torch.ones(2, 1)}, {}, f"{UP}.weight_scale_inv"),
        ({f"{UP}.weight_scale": torch.ones(1)}, {"quantization_config": {"quant_method": "fp8"}}, "weight_scale"),
        ({f"{UP}.weight": None, f"{UP}.qweight": torch.ones(16, 256).int()}, {}, f"holds {UP}.qweight"),
        ({f"{UP}.qweight": torch.ones(1)}, {"quantization_config": {"quant_method": "gptq", "bits": 4}}, "qweight"),
        ({f"{UP}.weight": torch.ones(256, 128, dtype=torch.int8)}, {}, f"integers in {UP}.weight"),
    ],
)
def test_a_tensor_that_would_be_made_up_or_dropped_is_named(tmp_path, changes, config, message):
    assert message in refusal(edit(language_model(tmp_path / "in"), changes, **config))


@pytest.mark.parametrize(
    ("name", "tensor"), [(EXPERT, None), (EXPERT, torch.ones(9, 128)), (f"{EXPERT}_scale_inv", torch.ones(2, 1))]
)
def test_one_experts_tensor_is_named_as_it_is_stored(tmp_path, name, tensor):
    assert name in refusal(edit(language_model(tmp_path / "in", "mixtral", **EXPERTS), {name: tensor}))


def test_a_shard_that_lacks_a_tensor_is_cut_short_or_is_gone(tmp_path):
    source = tmp_path / "in"
    hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT)).save_pretrained(source, max_shard_size=500_000)
    shard = source / json.loads((source / "model.safetensors.index.json").read_text())["weight_map"][f"{UP}.weight"]
    save_file({n: t.clone() for n, t in load_file(shard).items() if n != f"{UP}.weight"}, shard, {"format": "pt"})
    assert f"lacks {UP}.weight" in refusal(source)
    shard.write_bytes(shard.read_bytes()[:-9])
    assert f"{shard.name} is damaged or cut short" in refusal(source)
    shard.unlink()
    assert f"{shard.name}, which holds model.layers" in refusal(source)


def test_a_checkpoint_in_torchs_own_format_is_checked_too(tmp_path):
    source = edit(language_model(tmp_path / "in"), {f"{UP}.weight": None})
    torch.save(load_file(source / "model.safetensors"), source / "pytorch_model.bin")
    (source / "model.safetensors").unlink()
    assert f"lacks {UP}.weight" in refusal(source)


def test_a_head_of_its_own_is_never_replaced_by_a_tied_one(tmp_path):
    source, loads = edit(language_model(tmp_path, "llama"), {}, tie_word_embeddings=True), Loads(str(tmp_path))
    with loads.checked():
        if hf.__version__.startswith("4."):
            with pytest.raises(WcompressError, match=r"different values for lm_head\.weight and model\.embed_tokens"):
                hf.AutoModelForCausalLM.from_pretrained(source)
        else:
            head = hf.AutoModelForCausalLM.from_pretrained(source).lm_head.weight
            assert torch.equal(head, load_file(source / "model.safetensors")["lm_head.weight"])


@pytest.mark.parametrize(
    ("names", "config"),
    [
        (["model.layers.0.self_attn.rotary_emb.inv_freq", "model.position_ids", "model.layers.0.attn.bias"], {}),
        (["mtp.fc.weight", "model.mtp_layers.0.norm.weight"], {}),
        (["model.layers.2.eh_proj.weight"], {"num_nextn_predict_layers": 1}),
        ([], {"tie_word_embeddings": True}),
    ],
)
def test_old_buffers_ties_and_heads_for_several_tokens_are_harmless(tmp_path, names, config):
    assert notes_on_loading(edit(language_model(tmp_path, **config), dict.fromkeys(names, torch.ones(2)))) == []


def test_heads_that_the_task_does_not_use(tmp_path):
    hf.BertForPreTraining(hf.BertConfig(**BERT)).save_pretrained(tmp_path / "pretrained")
    for auto_class in (hf.AutoModel, hf.AutoModelForMaskedLM):
        assert notes_on_loading(tmp_path / "pretrained", auto_class) == []
    assert "lacks classifier.bias, classifier.weight" in refusal(tmp_path / "pretrained", "text-classification")
    hf.BertForSequenceClassification(hf.BertConfig(**BERT)).save_pretrained(tmp_path / "classifier")
    (note,) = notes_on_loading(tmp_path / "classifier", hf.AutoModel)
    assert "does not use classifier.bias, classifier.weight" in note


def test_a_draft_model_may_lack_the_embedding_that_its_target_supplies(tmp_path):
    class Draft(hf.LlamaForCausalLM):
        def __init__(self, config):
            super().__init__(config)
            self.register_buffer("d2t", torch.zeros(4))

    source = edit(language_model(tmp_path), {"model.embed_tokens.weight": None, "d2t": torch.ones(4)})
    (note,) = notes_on_loading(source, Draft)
    assert "draft model lacks model.embed_tokens.weight" in note


def test_narrow_floats_are_taken_as_they_are_unless_they_need_scales(tmp_path):
    cast = (torch.randn(256, 128) / 20).to(torch.float8_e4m3fn)
    assert notes_on_loading(edit(language_model(tmp_path), {f"{UP}.weight": cast})) == []
    scaled = (torch.randn(256, 128) * 100).clamp(-448, 448).to(torch.float8_e4m3fn)
    with pytest.raises(WcompressError, match=f"{UP}.weight as 8-bit floats that need scales"):
        notes_on_loading(edit(tmp_path, {f"{UP}.weight": scaled}))


@pytest.mark.slow
def test_a_missing_pooler_matters_only_if_an_output_needs_it(tmp_path):
    hf.BertForSequenceClassification(hf.BertConfig(**BERT)).save_pretrained(tmp_path / "in")
    source = edit(tmp_path / "in", {"bert.pooler.dense.weight": None})
    assert "lacks bert.pooler.dense.weight" in refusal(source)
    assert (exported(source, "feature-extraction")[0] / "openvino_model.xml").exists()


@pytest.mark.skipif(hf.__version__.startswith("4."), reason="the small pipeline's tokenizer needs transformers 5")
def test_each_part_of_a_pipeline_is_checked(tmp_path):
    for part, changes, message in (
        ("unet", {"conv_in.weight": None}, "part unet lacks conv_in.weight"),
        ("unet", {"class_embedding.weight": torch.ones(2, 2)}, "part unet holds class_embedding.weight"),
        ("vae", {"quant_conv.bias": torch.ones(3)}, "part vae has the wrong shape for quant_conv.bias"),
        (
            "text_encoder",
            dict.fromkeys(["final_layer_norm.bias", "text_model.final_layer_norm.bias"]),
            "part text_encoder lacks",
        ),
    ):
        edit(write_checkpoint("diffusion", tmp_path / "in") / part, changes)
        assert message in refusal(tmp_path / "in")


@pytest.mark.parametrize(
    ("changes", "config", "message"),
    [
        ({"bn1.running_mean": None}, {}, "lacks bn1.running_mean"),
        ({"fc.weight_scale": torch.ones(1)}, {}, "holds fc.weight_scale"),
        ({}, {"num_classes": 7}, "fc.weight"),
        ({}, {"model_args": {"num_classes": 7}}, "fc.weight"),
    ],
)
def test_a_timm_checkpoint_is_checked(tmp_path, changes, config, message):
    timm.models.save_for_hf(timm.create_model("test_resnet"), tmp_path / "in", safe_serialization=True)
    assert message in refusal(edit(tmp_path / "in", changes, **config))


@pytest.mark.parametrize(
    ("kind", "dtype", "more"),
    [
        ("gpt_oss", torch.float32, {}),
        pytest.param(
            "granitemoehybrid",
            torch.bfloat16,
            MAMBA | {"residual_multiplier": 0.5, "logits_scaling": 2.0},
            marks=pytest.mark.skipif(hf.__version__.startswith("4."), reason="optimum needs transformers 5.5 for it"),
        ),
    ],
)
def test_an_export_computes_what_its_checkpoint_does(cli_json, tmp_path, exports_here, kind, dtype, more):
    source = language_model(tmp_path / "in", kind, dtype, **EXPERTS, **more)
    cli_json("compress", source, "-o", tmp_path / "out", "--effort", "fast")
    assert error_of(tmp_path / "out", source) < 0.05
    assert not list((tmp_path / "out").glob("*token*"))  # the checkpoint has none


def error_of(output, source, **options):
    """Of the median token, since rounding sends a few to other experts."""
    ids = torch.arange(10, 50)[None]
    expected = hf.AutoModelForCausalLM.from_pretrained(source, **options).float()(ids, use_cache=False).logits
    actual = OVModelForCausalLM.from_pretrained(output, ov_config=EXACT)(ids, torch.ones_like(ids)).logits
    return ((actual - expected).norm(dim=-1) / expected.norm(dim=-1)).median().item()


def test_gpt_oss_as_it_is_published_with_experts_in_mxfp4(tmp_path):
    source, changes = language_model(tmp_path / "in", "gpt_oss", torch.bfloat16, **EXPERTS), {}
    for name, stack in load_file(source / "model.safetensors").items():
        if name.endswith("_proj"):
            groups = len(stack), stack.shape[2], stack.shape[1] // 32
            blocks = torch.randint(256, (*groups, 16), dtype=torch.uint8)
            changes |= {name: None, f"{name}_blocks": blocks, f"{name}_scales": torch.full(groups, 121).byte()}
    output, notes = exported(edit(source, changes, quantization_config={"quant_method": "mxfp4"}))
    assert (notes, error_of(output, source, quantization_config=hf.Mxfp4Config(dequantize=True)) < 1e-3) == ([], True)
    stack = "model.layers.1.mlp.experts.down_proj"
    assert f"lacks {stack}_scales" in refusal(edit(source, {f"{stack}_scales": None}))
    assert stack in refusal(edit(source, {f"{stack}_blocks": None}))


@pytest.mark.slow
def test_the_command_on_gpt_oss_keeps_every_template_and_passes_on_what_was_left_out(cli, tmp_path):
    source, tokenizer = language_model(tmp_path / "in", "gpt_oss", torch.bfloat16, **EXPERTS), small_tokenizer()
    tokenizer.chat_template = {"default": tokenizer.chat_template, "tool_use": f"Tools: {tokenizer.chat_template}"}
    tokenizer.save_pretrained(edit(source, {"v_head.weight": torch.ones(1, 128)}))
    status, _, err = cli("compress", source, "-o", tmp_path / "out", "--effort", "fast")
    assert (status, ["does not use v_head.weight" in line for line in err]) == (0, [True]), err
    assert hf.AutoTokenizer.from_pretrained(tmp_path / "out").chat_template == tokenizer.chat_template
    assert error_of(tmp_path / "out", source) < 0.05


def test_an_export_gets_the_checkpoints_other_files_and_no_empty_tokenizer(tmp_path):
    source = tmp_path / "in"
    hf.BertModel(hf.BertConfig(**BERT)).save_pretrained(source)
    wanted = write(source, ["1_Pooling/config.json", "sentence_bert_config.json", "processor_config.json", "LICENSE"])
    wanted |= write(source, ["modules.json"], [POOLING])
    write(source, ["train.jsonl", "trainer_state.json", "optimizer.pt", "checkpoint-5/tokenizer.json"])
    write(source, ["checkpoint-5/config.json", "tokenizer_config.json"])
    output, notes = exported(source)
    found = {file.relative_to(output).as_posix() for file in output.rglob("*") if file.is_file()}
    assert found == wanted | {"config.json", "openvino_model.xml", "openvino_model.bin"}
    assert ["no vocabulary" in note for note in notes] == [True]


def test_a_tokenizer_and_a_processor_keep_a_template_each(tmp_path):
    source = write_checkpoint("llava", tmp_path / "in")
    (source / "chat_template.jinja").unlink()
    write(source, ["chat_template.json"], {"chat_template": "for images"})
    config = json.loads((source / "tokenizer_config.json").read_text())
    write(source, ["tokenizer_config.json"], config | {"chat_template": "for text"})
    for auto_class in (hf.AutoTokenizer, hf.AutoProcessor):  # as optimum saves them
        auto_class.from_pretrained(source).save_pretrained(tmp_path / "out")
    assert complete_export(source, tmp_path / "out") == []
    assert hf.AutoTokenizer.from_pretrained(tmp_path / "out").chat_template == "for text"
    assert hf.AutoProcessor.from_pretrained(tmp_path / "out").chat_template == "for images"
