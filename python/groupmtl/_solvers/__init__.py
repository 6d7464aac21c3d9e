"""Thin drivers of the core: each takes a problem and returns a solution."""
