"""Model settings and the bundle format. Needs no PyTorch."""
