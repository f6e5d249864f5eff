"""Replaces layers by Tucker factors, at ranks that measured latency chooses."""
