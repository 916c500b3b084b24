"""Prepares the CLI's process. TensorFlow reads its environment, and prints its banner, as it is imported."""

import gc
import importlib
import io
import os
import sys
from pathlib import Path

_INTERRUPTED = 130


def main() -> None:
    """The `nlrelu` command."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    for stream in (sys.stdout, sys.stderr):
        # A file or a pipe would get the system's code page on Windows, which may lack β.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        from nlrelu_tf.cli.app import run

        run()
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    finally:
        # The interpreter would search all of TensorFlow's objects for garbage as it ends.
        gc.freeze()


def load_tensorflow(for_workers: bool = False) -> None:
    """Imports it quietly. With `for_workers`, their import runs beside this one."""
    if "tensorflow" in sys.modules:
        return
    if for_workers:
        from nlrelu_tf.execution.kept import start_importing

        start_importing()
    terminal = os.dup(2)
    # Importing makes no garbage worth finding.
    gc.disable()
    try:
        # Some start-up messages ignore the log level.
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        importlib.import_module("keras")
    finally:
        os.dup2(terminal, 2)
        os.close(terminal)
        gc.freeze()
        gc.enable()
