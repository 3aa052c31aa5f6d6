"""The published architecture."""
