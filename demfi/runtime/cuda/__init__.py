"""CUDA calls behind one small protocol, and the flow-reversal kernel."""
