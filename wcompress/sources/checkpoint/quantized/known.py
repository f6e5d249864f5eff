"""The fields that each method's libraries write into a quantization_config. Any other might change the weights."""

from collections.abc import Mapping
from typing import Any

from ..tensors import NotUnderstood

# A layer's own tensors show what most of these say. The rest tell how it was calibrated, or which kernel to run.
_OF_GPTQ_AND_AWQ = """
    bits w_bit group_size q_group_size sym zero_point desc_act dynamic format checkpoint_format version pack_dtype
    method backend meta lm_head static_groups act_group_aware hyb_act true_sequential damp_percent damp_auto_increment
    dataset tokenizer batch_size model_seqlen max_input_length pad_token_id cache_block_outputs model_name_or_path
    model_file_base_name block_name_to_quantize module_name_preceding_first_block modules_in_block_to_quantize
    modules_to_not_convert use_cuda_fp16 use_exllama disable_exllama exllama_config modules_to_fuse do_fuse
    fuse_max_seq_len
"""
_OF_AUTO_ROUND = """
    provider autoround_version data_type scale_dtype amp iters lr minmax_lr nsamples seqlen gradient_accumulate_steps
    train_bs low_gpu_mem_usage enable_minmax_tuning enable_norm_bias_tuning enable_quanted_input to_quant_block_names
    quant_block_list model_free disable_opt_rtn enable_alg_ext enable_torch_compile low_cpu_mem_usage seed sampler
    not_use_best_mse dynamic_max_gap act_bits act_data_type act_dynamic act_group_size act_sym
"""
_OF_ITS_OWN_FORMAT = "packing_format extra_config super_bits super_group_size"
_OF_FP8 = """
    fmt scale_fmt weight_block_size activation_scheme activation_scale_ub modules_to_not_convert ignored_layers
    dequantize
"""
_FIELDS = {
    "gptq": _OF_GPTQ_AND_AWQ + _OF_AUTO_ROUND,
    "awq": _OF_GPTQ_AND_AWQ + _OF_AUTO_ROUND,
    "auto-round": _OF_GPTQ_AND_AWQ + _OF_AUTO_ROUND + _OF_ITS_OWN_FORMAT,
    "mxfp4": "modules_to_not_convert dequantize",
    "fp8": _OF_FP8,
    "fbgemm_fp8": _OF_FP8,
    "compressed-tensors": """
        config_groups format ignore kv_cache_scheme sparsity_config quantization_status global_compression_ratio
        version run_compressed
    """,
    "bitsandbytes": """
        load_in_4bit load_in_8bit _load_in_4bit _load_in_8bit bnb_4bit_compute_dtype bnb_4bit_quant_storage
        bnb_4bit_quant_type bnb_4bit_use_double_quant llm_int8_enable_fp32_cpu_offload llm_int8_has_fp16_weight
        llm_int8_skip_modules llm_int8_threshold
    """,
}
_OF_A_GROUP = "targets format weights input_activations output_activations"
_OF_A_SCHEME = """
    num_bits type symmetric strategy group_size block_structure actorder dynamic scale_dtype zp_dtype observer
    observer_kwargs
"""


def check_fields(method: str, settings: Mapping[str, Any]) -> None:
    _check(settings, f"quant_method {_FIELDS[method.removeprefix('intel/')]}")


def check_group(group: Mapping[str, Any], scheme: Mapping[str, Any]) -> None:
    """One of compressed-tensors' config_groups, and its scheme for weights."""
    _check(group, _OF_A_GROUP)
    _check(scheme, _OF_A_SCHEME)


def _check(settings: Mapping[str, Any], known: str) -> None:
    names = known.split()
    for name, value in settings.items():
        if value and name not in names:
            raise NotUnderstood(f"its quantization_config sets {name}")
