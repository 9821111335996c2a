"""Engines advance weights and momentum through some epochs and return numbers."""
