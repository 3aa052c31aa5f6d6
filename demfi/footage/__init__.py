"""Makes blurry frames from sharp footage, for training and evaluation. Needs no PyTorch."""
