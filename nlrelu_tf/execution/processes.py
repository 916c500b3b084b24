"""Worker processes, as their parent sees them. `process_main` is the other side.

A worker comes from a starter: a new interpreter that imports TensorFlow and runs no op. On Linux one starter forks any
number of workers, each in milliseconds. Elsewhere forking is unsafe or missing, so a starter becomes the worker.
Neither imports the user's script.
"""

import json
import os
import pickle
import platform
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import psutil

from nlrelu_tf.execution.shipping import installed_packages
from nlrelu_tf.machine import private_memory

CAN_FORK = sys.platform == "linux"
_BOOTSTRAP = (
    "import json, signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = json.loads(sys.argv[1]); "
    "from nlrelu_tf.execution.process_main import main; main(int(sys.argv[2]), sys.argv[3] == 'fork')"
)
# A step frees and takes the same large buffers. Kept, and on huge pages, they cost no page faults.
_MALLOC_SETTINGS = (
    "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=8000000000:glibc.malloc.arena_max=1"
)
# The variables that Python and the libraries may read as they load. A worker gets the others when it is made.
_READ_ON_IMPORT = (
    *("PYTHON", "LD_", "DYLD_", "GLIBC_", "MALLOC_", "TF_", "XLA_", "KERAS_", "CUDA_", "NVIDIA_"),
    *("ONEDNN_", "DNNL_", "MKL_", "OMP_", "OPENBLAS_", "NPY_", "PROTOCOL_BUFFERS_", "HOME"),
)
_EXIT_SECONDS = 5
_LOG_TAIL_BYTES = 4096


class WorkerLostError(Exception):
    """A worker ended before it answered. The message is its last complaint, if it made one."""


@dataclass(frozen=True)
class WorkerSettings:
    """How a worker sets up TensorFlow, once.

    Attributes:
        cores: Those that it is pinned to, if any.
        gpus: As CUDA_VISIBLE_DEVICES names them. None leaves the choice to the environment.
        keras_config: `floatx`, `epsilon` and `image_data_format`.
        trust_cache: False after a failure that a damaged program on disk may have caused.
    """

    threads: int = 0
    cores: tuple[int, ...] = ()
    gpus: tuple[str, ...] | None = ()
    mirrored: bool = False
    logical_cpus: int = 0
    tf32: bool = True
    keras_config: tuple[str, float, str] = ("float32", 1e-7, "channels_last")
    trust_cache: bool = True


@dataclass(frozen=True)
class Surroundings:
    """What a new process would find. A process that began in other surroundings is out of date."""

    folder: str
    import_path: list[str]
    environment: dict[str, str]
    code: Any

    @classmethod
    def now(cls) -> "Surroundings":
        # oneDNN's kernels beat TensorFlow's own on x86, also where TensorFlow doesn't choose them.
        defaults = {"TF_ENABLE_ONEDNN_OPTS": "1"} if platform.machine() in ("x86_64", "AMD64") else {}
        defaults["GLIBC_TUNABLES"] = _MALLOC_SETTINGS
        fixed = {"KERAS_BACKEND": "tensorflow", "TF_FORCE_GPU_ALLOW_GROWTH": "true", "OPENBLAS_NUM_THREADS": "1"}
        own_files = [(path, path.stat().st_mtime_ns) for path in Path(__file__).parents[1].rglob("*.py")]
        path = [os.fspath(entry) for entry in sys.path]
        return cls(str(Path.cwd()), path, defaults | dict(os.environ) | fixed, (installed_packages(), own_files))

    @property
    def at_import(self) -> Any:
        """The part that a starter depends on."""
        return self.code, {name: text for name, text in self.environment.items() if name.startswith(_READ_ON_IMPORT)}


class Starter:
    def __init__(self, surroundings: Surroundings, forks: bool):
        self.surroundings, self.forks = surroundings, forks
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - It lasts as long as the starter or its workers.
        self._users = 1
        self._lock = threading.Lock()
        self._requests: socket.socket | None
        self._requests, theirs = socket.socketpair() if forks else (None, None)
        arguments = [json.dumps(surroundings.import_path), str(os.getpid()), "fork" if forks else "work"]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOTSTRAP, *arguments],
            stdin=theirs.fileno() if theirs else subprocess.PIPE,
            stdout=self._log if forks else subprocess.PIPE,
            stderr=self._log,
            env=surroundings.environment,
            # With no console, it gets no Ctrl-C while it starts.
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        if theirs:
            theirs.close()

    def suits(self, surroundings: Surroundings) -> bool:
        return self._process.poll() is None and self.surroundings.at_import == surroundings.at_import

    def connect(self) -> tuple[IO[bytes], IO[bytes]]:
        """The pipes from and to a new worker, at once. The worker reads them when the import is done."""
        if self._requests is None:
            assert self._process.stdout and self._process.stdin
            return self._process.stdout, self._process.stdin
        (from_worker, replies), (jobs, to_worker) = os.pipe(), os.pipe()
        # If the starter has died, the pipes close, and the worker counts as lost.
        with suppress(OSError):
            socket.send_fds(self._requests, [b"w"], [jobs, replies])
        os.close(jobs)
        os.close(replies)
        with self._lock:
            self._users += 1
        return os.fdopen(from_worker, "rb"), os.fdopen(to_worker, "wb")

    def last_complaint(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        lines = self._log.read().decode(errors="replace").splitlines()
        return next((line for line in reversed(lines) if line.startswith("F") or "Error" in line), "")

    def release(self) -> None:
        """Called by whoever made the starter, and for each worker that it forked. The last call ends it."""
        with self._lock:
            self._users -= 1
            if self._users:
                return
        self.kill()
        for file in (self._requests, self._process.stdin, self._process.stdout, self._log):
            if file:
                with suppress(OSError):
                    file.close()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


@dataclass
class Holdings:
    """What a worker has from earlier jobs, as far as its parent knows. `programs` has the latest last."""

    data: set[str] = field(default_factory=set)
    programs: list[str] = field(default_factory=list)


class WorkerProcess:
    """One thread may `run` jobs, while any other may `kill`.

    Attributes:
        imported_own_code: Whether it has imported a file of the user's, which may since have changed.
    """

    def __init__(self, starter: Starter, settings: WorkerSettings, surroundings: Surroundings):
        self.settings, self.surroundings = settings, surroundings
        self.holdings, self.imported_own_code, self.study = Holdings(), False, ""
        self._starter = starter
        self._replies, self._jobs = starter.connect()
        self._process: psutil.Process | None = None
        self._ended = False
        self._in_use = threading.Lock()

    @property
    def is_alive(self) -> bool:
        return not self._ended and (self._process is None or is_running(self._process))

    @property
    def memory(self) -> int:
        return private_memory(self._process) if self._process else 0

    def run(self, job: bytes, dataset: bytes | None, scratch: Path | None = None) -> bytes:
        """Waits for the pickled reply. The job's temporary files go in `scratch`."""
        try:
            with self._in_use:
                try:
                    if self._process is None and not self._ended:
                        self._process = psutil.Process(self._exchange((self.settings, self.surroundings)))
                    if self._ended:
                        raise WorkerLostError
                    reply, self.imported_own_code = self._exchange((job, dataset, scratch))
                    return reply
                except (OSError, EOFError, pickle.UnpicklingError, psutil.Error):
                    self._ended = True
                    raise WorkerLostError(self._starter.last_complaint()) from None
        finally:
            if self._ended:
                self.kill()

    def _exchange(self, message: Any) -> Any:
        pickle.dump(message, self._jobs, pickle.HIGHEST_PROTOCOL)
        self._jobs.flush()
        return pickle.load(self._replies)

    def kill(self) -> None:
        """Returns when the process is gone. One that isn't forked yet will end as soon as it is."""
        self._ended = True
        if self._process is not None:
            with suppress(psutil.Error):
                self._process.kill()
            deadline = time.monotonic() + _EXIT_SECONDS
            while is_running(self._process) and time.monotonic() < deadline:
                time.sleep(0.002)
        if not self._starter.forks:
            self._starter.kill()
        # A thread that is still in `run` comes here again as it leaves.
        if self._in_use.acquire(blocking=False):
            try:
                if not self._replies.closed:
                    self._replies.close()
                    with suppress(OSError):
                        self._jobs.close()
                    self._starter.release()
            finally:
                self._in_use.release()


def is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
