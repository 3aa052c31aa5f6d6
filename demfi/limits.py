"""The limits on what users may ask for."""

MAX_SIDE_PX = 8192

MAX_FACTOR = 64
"""Output frames for each input frame."""
