"""The inputs of a language model that have an entry for each token of each row."""

SEEN, DEEPSTACK = "visual_pos_masks", "deepstack_visual_embeds"  # which tokens are a picture's, and what those gain
BY_TOKEN = frozenset(
    {"input_ids", "decoder_input_ids", "inputs_embeds", "per_layer_inputs"}
    | {"attention_mask", "position_ids", "token_type_ids", SEEN}
)


def token_axis(name: str, rank: int) -> int:
    """That of the rows is the one before. Some vision-language models have several positions for each token."""
    return rank - 1 if name == "position_ids" else 1
