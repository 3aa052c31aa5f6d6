"""Backends, and the frame stream above them."""
