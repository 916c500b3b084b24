"""What runs in a process that isn't ours: a Dask worker's, or an executor's.

It hands each job to a worker process of its own. So the job gets a local worker's settings whatever the host process
has imported or started, and a run that crashes or is stopped leaves the host alive.
"""

import importlib.metadata
import sysconfig
from dataclasses import replace
from pathlib import Path

from nlrelu_tf import __version__
from nlrelu_tf.errors import InputError
from nlrelu_tf.execution import kept
from nlrelu_tf.execution.processes import WorkerProcess, WorkerSettings
from nlrelu_tf.machine import core_count


def _installed(name: str) -> str:
    return next((found.version for found in importlib.metadata.distributions(name=name)), "unknown")


VERSIONS = (
    f"nlrelu-tf {__version__}, TensorFlow {_installed('tensorflow')}, Keras {_installed('keras')}, "
    f"Python {sysconfig.get_python_version()}"
)
_BUSY: set[WorkerProcess] = set()


def require_same_versions(worker: str, theirs: str, ours: str) -> None:
    if theirs != ours:
        raise InputError(f"{worker} has {theirs}, and the study has {ours}. Install the same versions on both.")


def run(versions: str, scratch: str, settings: WorkerSettings, among: int, job: bytes, dataset: bytes | None) -> bytes:
    """Without `settings.threads`, the job gets this machine's cores, or its share if `among` runs may train here.

    Args:
        scratch: The study's temporary folder, which also tells one study from another.
    """
    require_same_versions("A worker", VERSIONS, versions)
    if not settings.threads:
        settings = replace(settings, threads=max(1, core_count() // (among if Path(scratch).is_dir() else 1)))
    (worker,) = kept.take([settings], scratch)
    _BUSY.add(worker)
    try:
        reply = worker.run(job, dataset)
    except BaseException:
        worker.kill()
        raise
    finally:
        _BUSY.discard(worker)
    kept.give_back([worker])
    return reply


def stop(scratch: str) -> None:
    """Stops a study's runs in this process."""
    for worker in list(_BUSY):
        if worker.study == scratch:
            worker.kill()
