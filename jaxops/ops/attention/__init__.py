"""Attention. Every variant but the sparse one is a mask on the one kernel in ``tiles``."""
