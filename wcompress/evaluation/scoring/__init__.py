"""Scores models against the right answers, and compares their scores item by item."""
