"""Errors that a user can act on."""


class DemfiError(Exception):
    """A mistake in the input or the set-up. The message is one line that names the cause and the remedy."""


class OutOfMemory(DemfiError):
    """The device cannot hold what a frame of this size needs."""
