"""Decoders, each a stack of blocks whose parts its family chooses."""
