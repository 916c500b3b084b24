"""The kinds of workers that a study can use, and the choice among them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import tensorflow as tf

from nlrelu_tf.execution import kept
from nlrelu_tf.execution.gpus import spare_gpu_memory, why_unusable
from nlrelu_tf.execution.hardware import Hardware
from nlrelu_tf.execution.planned import PlannedRun
from nlrelu_tf.execution.pools.base import Pool
from nlrelu_tf.execution.pools.foreign import DaskPool, ExecutorPool
from nlrelu_tf.execution.pools.in_process import InProcessPool
from nlrelu_tf.execution.pools.local import LocalPool
from nlrelu_tf.execution.shares import callers_settings, require_room, share_machine, worker_memory
from nlrelu_tf.machine import core_count


def warm_up(hardware: Hardware) -> None:
    """Call it before loading data or building a model, which then overlap with the workers' start."""
    if hardware.is_local:
        kept.start_importing(1 if hardware.mirrored else hardware.workers)
    if not hardware.in_process:
        spare_gpu_memory()


def open_pool(hardware: Hardware, runs: Sequence[PlannedRun], at_once: int, scratch: Path) -> Pool:
    if hardware.is_local or hardware.in_process:
        pool = _pool_here(hardware, runs, at_once, scratch)
        if hardware.device is None and hardware.strategy is None and (advice := why_unusable()):
            pool.notes.append(f"Training on the CPU; device='cpu' (--device cpu) hides this note. {advice}")
        return pool
    settings = replace(callers_settings(), gpus=() if hardware.device == "cpu" else None)
    if hardware.executor is not None:
        count = hardware.workers or getattr(hardware.executor, "_max_workers", None) or core_count()
        return ExecutorPool(hardware.executor, count, settings)
    return DaskPool(str(hardware.scheduler), settings, str(scratch))


def _pool_here(hardware: Hardware, runs: Sequence[PlannedRun], at_once: int, scratch: Path) -> Pool:
    gpus = hardware.gpus
    require_room(runs, bool(gpus), is_watched=hardware.is_local)
    if hardware.in_process:
        return InProcessPool(hardware.executor, hardware.strategy)
    if workers := share_machine(hardware, runs, at_once):
        return LocalPool(workers, worker_memory(runs, bool(gpus)), scratch)
    pool = InProcessPool(strategy=tf.distribute.MirroredStrategy() if hardware.mirrored else None)
    pool.notes.append(
        "The GPU's memory is taken, most likely by this process, so runs train in it, one at a time. To leave room "
        "for workers, set TF_FORCE_GPU_ALLOW_GROWTH=true before TensorFlow starts."
    )
    return pool
