"""Rounding better than min/max does, by what calibration shows."""
