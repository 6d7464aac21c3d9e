"""Choosing among fits: validation, scoring, search and blending."""
