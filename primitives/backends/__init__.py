"""The engines behind the primitives. All give the same bytes."""
