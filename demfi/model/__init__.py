"""The PyTorch network and its weight files."""
