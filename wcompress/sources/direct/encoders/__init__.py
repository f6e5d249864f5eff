"""Models with LayerNorm and learned positions: BERT's kin, and Whisper."""
