"""demfi as a model of Triton Inference Server's Python backend."""
