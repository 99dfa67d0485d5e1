"""Fourier transforms, their frequencies, and the short-time transform."""
