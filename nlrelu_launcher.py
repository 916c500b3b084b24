"""Prepares the CLI's process and each worker's before TensorFlow is imported.

This stands outside the package because importing any part of `nlrelu_tf` imports TensorFlow, which reads its
environment and prints its start-up messages at once.
"""

import os
import signal
import sys
import threading
import time
from pathlib import Path

_INTERRUPTED = 130


def main() -> None:
    """The `nlrelu` command."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    terminal = os.dup(2)
    try:
        # Some start-up messages ignore the log level.
        _send_stderr_to(Path(os.devnull))
        from nlrelu_tf.cli.app import run
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    finally:
        os.dup2(terminal, 2)
        os.close(terminal)
    run()


def prepare_worker(parent: int, cores: list[int], log: Path) -> None:
    """Pins a worker to its cores, silences it, and ties its life to its parent's."""
    # Ctrl-C reaches the whole process group, and it is the parent that stops the workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)
    _send_stderr_to(log)
    # loky would renew a worker that has grown by 300 MB, and so lose a compiled program. The pool decides that.
    import loky.process_executor

    loky.process_executor._MAX_MEMORY_LEAK_SIZE = float("inf")


def _send_stderr_to(path: Path) -> None:
    with path.open("ab") as file:
        os.dup2(file.fileno(), 2)


def _exit_with(parent: int) -> None:
    import psutil

    try:
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.25)
    finally:
        os._exit(1)
