"""Reads a `tf.data.Dataset` into arrays."""

import hashlib
from typing import Any

import numpy as np
import tensorflow as tf

from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.data.memory import require_room
from nlrelu_tf.errors import InputError

_READ_BYTES = 1 << 22
_ORDER_PROBE_BATCHES = 4


def load_streams(name: str, training: Any, validation: Any, test: Any) -> Dataset:
    x_val, y_val = (None, None) if validation is None else read_stream(validation)
    x_test, y_test = (None, None) if test is None else read_stream(test)
    return Dataset.from_arrays(*read_stream(training), x_test, y_test, x_val=x_val, y_val=y_val, name=name)


def read_stream(stream: Any) -> tuple[np.ndarray, np.ndarray]:
    """All inputs and labels. A stream that reshuffles itself is put in a fixed order, so that reruns match."""
    spec = getattr(stream, "element_spec", None)
    if not (isinstance(spec, tuple) and len(spec) == 2 and all(isinstance(part, tf.TensorSpec) for part in spec)):
        raise InputError(
            f"Expected a tf.data.Dataset of (input, label) pairs. Received: {spec or type(stream).__name__}"
        )
    if stream.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("The tf.data.Dataset is infinite. Remove its repeat().")
    first = next(stream.as_numpy_iterator(), None)
    if first is None:
        raise InputError("The tf.data.Dataset is empty.")
    count, first_size = int(stream.cardinality()), np.asarray(first[0]).nbytes
    require_room(max(count - 1, 0) * first_size, "The tf.data.Dataset")
    if not _is_batched(spec, *map(np.asarray, first)):
        stream = stream.batch(max(1, _READ_BYTES // max(first_size, 1024)))
    batches, size = [], 0
    try:
        for inputs, labels in stream.as_numpy_iterator():
            size += inputs.nbytes + labels.nbytes
            require_room(size, "The tf.data.Dataset")
            batches.append((inputs, labels))
        x, y = (np.concatenate(part) for part in zip(*batches, strict=True))
    except InputError:
        raise
    except (tf.errors.InvalidArgumentError, ValueError) as error:
        raise InputError(f"The tf.data.Dataset can't be read as examples of one shape: {error}") from error
    again = stream.take(_ORDER_PROBE_BATCHES).as_numpy_iterator()
    if all(np.array_equal(new[0], old[0]) for new, old in zip(again, batches, strict=False)):
        return x, y
    digests = [
        hashlib.sha1(row.tobytes() + repr(label).encode()).digest() for row, label in zip(x, y.tolist(), strict=True)
    ]
    order = np.argsort(digests, kind="stable")
    return x[order], y[order]


def _is_batched(spec: tuple[tf.TensorSpec, tf.TensorSpec], x: np.ndarray, y: np.ndarray) -> bool:
    if x.ndim < 2 or y.ndim == 0 or len(x) != len(y):
        return False
    # One image with as many rows as its one-hot label has classes looks like a batch.
    one_hot = y.ndim == 1 and y.dtype.kind == "f" and np.count_nonzero(y) == 1 and y.sum() == 1
    return not one_hot or spec[1].shape.rank is None or spec[1].shape[0] is None
