"""The small DeMFI behind the built-in model.

Its convolutions run at a half to a thirty-second of the frame's size, and mostly predict how to mix pixels that
fixed arithmetic has gathered along the motion. docs/model-card.md sets it beside the paper's network.
"""
