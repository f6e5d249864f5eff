"""The fields of a config that do not change what a model computes."""

# A checkpoint with no generation_config.json keeps these in its config.
OF_GENERATION = frozenset(
    """
    bos_token_id eos_token_id pad_token_id decoder_start_token_id forced_bos_token_id forced_eos_token_id max_length
    min_length do_sample early_stopping num_beams num_beam_groups diversity_penalty temperature top_k top_p typical_p
    repetition_penalty length_penalty no_repeat_ngram_size encoder_no_repeat_ngram_size bad_words_ids
    num_return_sequences remove_invalid_values exponential_decay_length_penalty suppress_tokens begin_suppress_tokens
    """.split()  # noqa: SIM905
)
_OF_TRAINING = """
    initializer_range attention_dropout resid_pdrop embd_pdrop router_aux_loss_coef router_jitter_noise pretraining_tp
    gradient_checkpointing finetuning_task problem_type id2label label2id attention_probs_dropout_prob
    hidden_dropout_prob classifier_dropout aux_loss_alpha seq_aux init_method
"""
_OF_RUNNING = """
    use_cache cache_implementation _attn_implementation _attn_implementation_autoset attn_implementation return_dict
    return_dict_in_generate output_attentions output_hidden_states output_scores output_router_logits torchscript
    use_bfloat16 tf_legacy_loss chunk_size_feed_forward is_decoder
"""
_OF_RECORDS = """
    _name_or_path _commit_hash _from_model_config transformers_version transformers.js_config unsloth_fixed
    unsloth_version is_llama_config tokenizer_class sep_token_id unk_token_id auto_map quantization_config
    model_name model_type dtype torch_dtype
"""
HARMLESS = OF_GENERATION.union(_OF_TRAINING.split(), _OF_RUNNING.split(), _OF_RECORDS.split())

# At these values, a feature that a family lacks is switched off.
NEUTRAL = {
    "attention_bias": False,
    "mlp_bias": False,
    "lm_head_bias": False,
    "use_sliding_window": False,
    "use_bidirectional_attention": False,
    "use_mrope": False,
    "rope_interleaved": False,
    "partial_rotary_factor": 1,
    "interpolate_factor": 1,
    "full_attn_mod": 1,
    "is_causal": True,
    "is_encoder_decoder": False,
    "add_cross_attention": False,
    "tie_encoder_decoder": False,
    "pruned_heads": {},
}
