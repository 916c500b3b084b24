"""tf.distribute strategies that are safe to use again and again in one process."""

import functools
from typing import Any

import tensorflow as tf


class _Mirrored(tf.distribute.MirroredStrategy):
    _collective_key_base = 100_000


@functools.cache
def _mirrored(devices: tuple[str, ...]) -> tf.distribute.Strategy:
    return _Mirrored(devices)


def reusable(strategy: Any) -> Any:
    """The strategy, or the process's one equivalent of a default MirroredStrategy.

    Each MirroredStrategy numbers its collective operations from the same start. So a second one, as from running a
    notebook's cell again, clashes with the first and breaks all collectives until the process restarts.
    """
    if type(strategy) is not tf.distribute.MirroredStrategy:
        return strategy
    extended = strategy.extended
    return (
        _mirrored(tuple(extended.worker_devices))
        if extended._cross_device_ops is extended._collective_ops
        else strategy
    )
