"""The PyTorch backend. The only part of the runtime that imports PyTorch."""
