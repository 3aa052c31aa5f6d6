"""The `demfi` command: finds the subcommand, and turns a user's mistake into one line."""

import importlib
import logging
import sys

import typer

from demfi.errors import DemfiError

COMMANDS = ("demo", "run", "preview", "doctor", "export", "parity", "calibrate", "bench", "train", "eval", "inspect")

# The extra that brings each optional package.
EXTRAS = {
    "torch": "export",
    "onnxruntime": "cpu",
    "tensorboard": "train",
    "matplotlib": "train",
    "cv2": "train",
    "ray": "ray",
}


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Blurry low-frame-rate video in, sharp high-frame-rate video out.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"max_content_width": 120},
    )
    app.callback()(lambda: None)
    for name in [sys.argv[1]] if sys.argv[1:2] and sys.argv[1] in COMMANDS else COMMANDS:
        app.command(name)(importlib.import_module(f"demfi.cli.{name}").command)
    return app


def fail(message: str) -> None:
    print(f"demfi: {' '.join(message.splitlines())}", file=sys.stderr)
    sys.exit(2)


def main() -> None:
    log = logging.getLogger("demfi")
    log.setLevel(logging.INFO)
    log.handlers = [logging.StreamHandler()]
    try:
        build_app()(prog_name="demfi")
    except DemfiError as error:
        fail(str(error))
    except MemoryError:
        fail("out of memory; close other programs, or set a lower --max-memory")
    except ModuleNotFoundError as error:
        if error.name not in EXTRAS:
            raise
        fail(f"this needs {error.name}; install demfi with the `{EXTRAS[error.name]}` extra")
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
