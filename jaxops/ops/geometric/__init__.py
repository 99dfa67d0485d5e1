"""Ops on graphs: message passing, and sampling and renumbering neighbours."""
