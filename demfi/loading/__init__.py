"""Finds a model and a backend for it: `demfi.load`."""
