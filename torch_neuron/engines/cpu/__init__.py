"""The numba backend: compiled loops over explicit vectors."""
