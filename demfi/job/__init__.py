"""A whole video: its plan, its segments, and who runs them."""
