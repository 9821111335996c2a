"""Training runs: fit, sweep and compare, when they stop, and what they record."""
