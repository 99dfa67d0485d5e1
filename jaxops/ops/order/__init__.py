"""Ops that rest on the order of values: sorting, selection, quantiles, search and uniqueness."""
