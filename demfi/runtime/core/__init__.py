"""The frame core: frames with their times in, frames with their times out.

Files, pipes, `Restorer.stream`, `Restorer.shot` and live sessions all sit on it.
"""
