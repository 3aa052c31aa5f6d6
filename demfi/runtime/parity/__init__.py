"""Comparing a backend with a reference."""
