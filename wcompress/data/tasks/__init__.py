"""Datasets that have the right answers: how their items are read, and how a reply is marked."""
