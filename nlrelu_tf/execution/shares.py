"""How much memory a run needs, and how many workers of what size this machine can hold."""

import os
from collections.abc import Sequence
from dataclasses import replace

import keras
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
# A step that fuses well and keeps no copies takes only this part of the estimate.
_LEAST_SHARE = 1 / 3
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


def require_room(runs: Sequence[PlannedRun], on_gpu: bool, is_watched: bool = False) -> None:
    """With `is_watched`, a run will be stopped if it doesn't fit, so it is tried unless it can't be expected to."""
    datasets = {run.spec.data: run.material.dataset for run in runs}
    data = sum(dataset.resident_bytes for dataset in datasets.values())
    need, room = worker_memory(runs, on_gpu) + data, _USABLE_SHARE * total_memory()
    doubtful = (1 - _LEAST_SHARE) * _step_memory(runs) if is_watched and not on_gpu else 0
    if need - doubtful > room:
        raise InputError(
            f"One run needs about {gigabytes(need)} of memory with its data, and this machine can spare "
            f"{gigabytes(room)}. {SMALLER}"
        )


def callers_settings() -> WorkerSettings:
    """What the user may have set in this process, and `fit` would heed."""
    return WorkerSettings(
        tf32=tf.config.experimental.tensor_float_32_execution_enabled(),
        keras_config=(keras.config.floatx(), keras.config.epsilon(), keras.config.image_data_format()),
    )


def share_machine(hardware: Hardware, runs: Sequence[PlannedRun], at_once: int) -> list[WorkerSettings]:
    """The local workers of a whole study, of which `at_once` runs could train at the same time.

    There are none if the GPUs' memory is taken, as after this process has used a model of the user's.

    Thread counts change rounding, so they follow from the plan and the machine's size. They never follow from the
    runs that are left or the memory that is free, which only limits how many of the workers start.
    """
    cores, gpus, settings = core_count(), hardware.gpus, callers_settings()
    places, free_places = _gpu_places(gpus, runs, cores) if gpus else (cores, [()] * cores)
    if hardware.mirrored:
        whole = replace(
            settings, threads=cores, gpus=tuple(gpus), mirrored=True, logical_cpus=hardware.logical_cpus or 0
        )
        return [whole] if all((gpu,) in free_places for gpu in gpus) else []

    need = worker_memory(runs, bool(gpus))
    count = max(1, int(min(hardware.workers or at_once, at_once, places, _USABLE_SHARE * total_memory() // need)))
    threads, allowed = max(1, cores // count), allowed_cores()
    # Under a CPU quota the cores are shared with other containers, and only the system knows which are free.
    if not hasattr(os, "sched_setaffinity") or not count <= cores == len(allowed):
        allowed = []
    starting = min(count, max(1, (available_memory() + kept.idle_memory()) // need))
    return [
        replace(settings, threads=threads, cores=tuple(allowed[number * threads : (number + 1) * threads]), gpus=gpu)
        for number, gpu in enumerate(free_places[:starting])
    ]


def _gpu_places(gpus: list[str], runs: Sequence[PlannedRun], cores: int) -> tuple[int, list[tuple[str, ...]]]:
    """How many workers the GPUs could hold, and the GPU of each that they can hold now, taking turns."""
    least = _CUDA_BYTES + _step_memory(runs)
    # TensorFlow's allocator grows by doubling.
    ample, most = least + _step_memory(runs), min(_MOST_RUNS_PER_GPU, cores // len(gpus))
    cards, places, free = gpu_memory(gpus), 0, {}
    for gpu in gpus:
        if card := cards.get(gpu):
            places += max(1, min(card.total // ample, most))
            # The estimate is too rough to turn down a card that is mostly free.
            free[gpu] = max(1, min(card.free // ample, most)) if card.free >= min(least, card.total / 2) else 0
        else:
            places += 1
            free[gpu] = int(spare_gpu_memory())
    return places, [(gpu,) for turn in range(_MOST_RUNS_PER_GPU) for gpu in gpus if turn < free[gpu]]
