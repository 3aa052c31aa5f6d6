"""The paper's evaluation protocol, on any backend. It needs no PyTorch."""
