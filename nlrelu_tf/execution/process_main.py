"""The life of a starter and of its workers. `processes` is the other side."""

import gc
import importlib
import os
import pickle
import select
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import psutil

from nlrelu_tf.execution.processes import is_running
from nlrelu_tf.execution.shipping import own_modules

_WATCH_SECONDS = 0.25


def main(parent_id: int, forks: bool) -> NoReturn:
    parent, inherited = psutil.Process(parent_id), set(os.environ)
    # Whatever the libraries or the user's code read or print must stay out of the parent's pipes.
    incoming, outgoing = os.dup(0), os.dup(1)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    # Importing makes no garbage worth finding, and a collection in a fork would copy every page that it looks at.
    gc.disable()
    importlib.import_module("nlrelu_tf.execution.worker")
    gc.freeze()
    gc.enable()
    if forks:
        incoming, outgoing = _fork_on_request(socket.socket(fileno=incoming), parent)
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    try:
        _work(incoming, outgoing, inherited)
    except (EOFError, BrokenPipeError):
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def _fork_on_request(requests: socket.socket, parent: psutil.Process) -> tuple[int, int]:
    """Returns only in a new worker, with its pipes."""
    # This has the system reap the workers.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while is_running(parent):
        if not select.select([requests], [], [], _WATCH_SECONDS)[0]:
            continue
        pipes = socket.recv_fds(requests, 1, 2)[1]
        if not pipes:
            break
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            requests.close()
            for pipe in pipes:
                os.set_inheritable(pipe, False)
            return pipes[0], pipes[1]
        for pipe in pipes:
            os.close(pipe)
    os._exit(0)


def _exit_with(parent: psutil.Process) -> NoReturn:
    while is_running(parent):
        time.sleep(_WATCH_SECONDS)
    os._exit(1)


def _work(incoming: int, outgoing: int, inherited: set[str]) -> NoReturn:
    from nlrelu_tf.execution import worker

    jobs, replies = os.fdopen(incoming, "rb"), os.fdopen(outgoing, "wb")

    def send(message: object) -> None:
        pickle.dump(message, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()

    settings, surroundings = pickle.load(jobs)
    os.chdir(surroundings.folder)
    sys.path[:] = surroundings.import_path
    importlib.invalidate_caches()
    for name in inherited - surroundings.environment.keys():
        os.environ.pop(name, None)
    os.environ.update(surroundings.environment.items() - os.environ.items())
    if settings.cores:
        os.sched_setaffinity(0, settings.cores)
    # If memory runs out, Linux should kill a worker, whose run is tried again, and not the study.
    with suppress(OSError), Path("/proc/self/oom_score_adj").open("r+") as score:
        score.write("1000")
    worker.set_up(settings)
    send(os.getpid())

    checked, imported_own_code = set(sys.modules), False
    while True:
        job, dataset, scratch = pickle.load(jobs)
        # A worker is always killed, so the libraries never get to remove their temporary files.
        tempfile.tempdir = str(scratch) if scratch else None
        reply = worker.run_packed(job, dataset)
        del job, dataset
        if new := sys.modules.keys() - checked:
            checked |= new
            imported_own_code |= bool(own_modules(new))
        send((reply, imported_own_code))
