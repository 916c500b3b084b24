"""A thread of the caller's process, which is the only place where a strategy object works."""

from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.execution.pools.base import Pool, WorkerSlot
from nlrelu_tf.execution.processes import WorkerSettings
from nlrelu_tf.execution.worker import Job, Reply, release_memory, run_job
from nlrelu_tf.training.strategies import reusable


class InProcessPool(Pool):
    """It has one slot however many threads `executor` has, since a trace alters the model that it reads."""

    def __init__(self, executor: Executor | None = None, strategy: Any = None):
        self._executor, self._owns_executor = executor or ThreadPoolExecutor(1), executor is None
        self._strategy = reusable(strategy)
        where = f"{strategy.num_replicas_in_sync} replica(s) in" if strategy else "one thread of"
        super().__init__([WorkerSlot(WorkerSettings())], f"{where} this process, one run at a time")

    def submit(self, slot: WorkerSlot, job: Job, dataset: Dataset | None) -> Future:
        return self._executor.submit(run_job, job, dataset, self._strategy)

    def reply(self, future: Future) -> Reply:
        return future.result()

    def close(self) -> None:
        if self._owns_executor:
            self._executor.shutdown()
        release_memory()
