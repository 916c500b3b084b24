"""How much memory a run needs, and how many workers of what size this machine can hold."""

import os
from collections.abc import Sequence

import tensorflow as tf

from nlrelu_tf.errors import InputError
from nlrelu_tf.execution import kept
from nlrelu_tf.execution.gpus import gpu_memory, spare_gpu_memory
from nlrelu_tf.execution.hardware import Hardware
from nlrelu_tf.execution.planned import PlannedRun
from nlrelu_tf.execution.processes import WorkerSettings
from nlrelu_tf.machine import allowed_cores, available_memory, core_count, gigabytes, total_memory

SMALLER = "Use a smaller batch size, smaller inputs or a smaller network."
_WORKER_BYTES = 3 * 2**29
# CUDA's libraries take this much more RAM, and as much on the card.
_CUDA_BYTES = 2**30
_USABLE_SHARE = 0.85
# Weights, gradients, two Adam slots, transformed kernels, and a checkpoint on its way to disk.
_FLOATS_PER_PARAMETER = 9
# Of a run on a GPU, only a checkpoint passes through RAM.
_SAVED_FLOATS_PER_PARAMETER = 3
# Each output, its gradient, and a transformed copy.
_FLOATS_PER_ACTIVATION = 3
# A small run leaves a GPU idle while its core prepares the next call. Beyond a few, runs only wait for each other.
_MOST_RUNS_PER_GPU = 4


def worker_memory(runs: Sequence[PlannedRun], on_gpu: bool = False) -> int:
    """An estimate of the RAM that a worker needs for the largest of these runs. Workers share the data."""
    if on_gpu:
        return _WORKER_BYTES + _CUDA_BYTES + 4 * _SAVED_FLOATS_PER_PARAMETER * max(run.size.parameters for run in runs)
    return _WORKER_BYTES + _step_memory(runs)


def _step_memory(runs: Sequence[PlannedRun]) -> int:
    return 4 * max(
        _FLOATS_PER_PARAMETER * run.size.parameters + _FLOATS_PER_ACTIVATION * run.size.activations * run.batch_size
        for run in runs
    )


def require_room(runs: Sequence[PlannedRun], on_gpu: bool) -> None:
    datasets = {run.spec.data: run.material.dataset for run in runs}
    data = sum(dataset.resident_bytes for dataset in datasets.values())
    need, room = worker_memory(runs, on_gpu) + data, _USABLE_SHARE * total_memory()
    if need > room:
        raise InputError(
            f"One run needs about {gigabytes(need)} of memory with its data, and this machine can spare "
            f"{gigabytes(room)}. {SMALLER}"
        )


def gpus_are_taken(gpus: list[str], runs: Sequence[PlannedRun]) -> bool:
    """Whether a worker would find no room on them, as after this process has used a model of the user's."""
    memory = gpu_memory(gpus)
    if memory is None:
        return not spare_gpu_memory()
    total, free = memory
    return not spare_gpu_memory() and free < min(_CUDA_BYTES + _step_memory(runs), total / 2)


def share_machine(hardware: Hardware, runs: Sequence[PlannedRun], at_once: int) -> list[WorkerSettings]:
    """The local workers of a whole study, of which `at_once` runs could train at the same time.

    Thread counts change rounding, so they follow from the plan and the machine's size. They never follow from the
    runs that are left or the memory that is free, which only limits how many of the workers start.
    """
    cores, gpus = core_count(), hardware.gpus
    tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
    if hardware.mirrored:
        return [WorkerSettings(cores, (), tuple(gpus), True, hardware.logical_cpus or 0, tf32)]

    places = free_places = cores
    if gpus:
        # Twice the estimate, since TensorFlow's allocator grows by doubling.
        on_card = _CUDA_BYTES + 2 * _step_memory(runs)
        most = max(1, min(_MOST_RUNS_PER_GPU, cores // len(gpus)))
        places, free_places = (len(gpus) * max(1, min(size // on_card, most)) for size in gpu_memory(gpus) or (0, 0))
    need = worker_memory(runs, bool(gpus))
    count = max(1, int(min(hardware.workers or at_once, at_once, places, _USABLE_SHARE * total_memory() // need)))
    threads, allowed = max(1, cores // count), allowed_cores()
    # Under a CPU quota the cores are shared with other containers, and only the system knows which are free.
    pinned = hasattr(os, "sched_setaffinity") and count <= cores == len(allowed)
    workers = [
        WorkerSettings(
            threads,
            tuple(allowed[number * threads : (number + 1) * threads]) if pinned else (),
            (gpus[number % len(gpus)],) if gpus else (),
            tf32=tf32,
        )
        for number in range(count)
    ]
    return workers[: max(1, min(free_places, (available_memory() + kept.idle_memory()) // need))]
