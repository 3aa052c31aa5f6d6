"""Rewrites of ONNX graphs. Each changes a model in place, and none needs PyTorch."""
