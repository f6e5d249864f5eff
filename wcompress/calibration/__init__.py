"""Running a model on a little data, and rounding its weights by what that shows."""
