"""Builds a model's graphs straight from its checkpoint, as optimum-intel would export them."""
