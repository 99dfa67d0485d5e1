"""Elementwise mathematics beyond the basics in ``unary`` and ``arithmetic``."""
