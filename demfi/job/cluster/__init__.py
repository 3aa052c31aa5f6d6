"""Hands segments to Ray. Nothing imports this package unless workers are asked for."""
