"""What the make-up of a `tf.data` pipeline tells without running it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from nlrelu_tf.data.stored import file_stamp

_READERS = re.compile(r"ReadFile|(TFRecord|TextLine|FixedLengthRecord|CSV)Dataset(V\d)?")
# Steps whose output follows from their input and their functions alone.
_PLAIN_STEPS = re.compile(
    r"(Parallel|Padded)?(TensorSlice|Tensor|Range|Zip|Concatenate|Shuffle|Map|FlatMap|Interleave|Filter|Batch|Unbatch"
    r"|Take|Skip|Shard|Repeat|Prefetch|Options|AssertCardinality|ParseExample)Dataset(V\d)?"
)
_FAIL_ON_OUTSIDE_STATE = 2


def _steps(stream: tf.data.Dataset) -> Iterator[tf.data.Dataset]:
    """From the last step back to the source, along the first input of each."""
    yield stream
    if inputs := stream._inputs():
        yield from _steps(inputs[0])


def was_batched(stream: tf.data.Dataset) -> bool | None:
    """Whether the last step that would tell makes batches. None if none does, as with a generator."""
    for step in _steps(stream):
        kind = type(step).__name__
        if "Batch" in kind or "Rebatch" in kind:
            return True
        if "Unbatch" in kind or "TensorSlice" in kind:
            return False
        if "FlatMap" in kind or "Interleave" in kind:
            return None
    return None


def is_endless(stream: tf.data.Dataset) -> bool:
    """A filter or an unbatch after `repeat()` hides from `cardinality` that there is no end."""
    for step in _steps(stream):
        if step.cardinality() != tf.data.UNKNOWN_CARDINALITY or "Take" in type(step).__name__:
            return bool(step.cardinality() == tf.data.INFINITE_CARDINALITY)
    return False


def identify(stream: tf.data.Dataset) -> tuple[Any, list[Any]] | None:
    """The source and version, for the cache, of a pipeline that only decodes the local files that it lists.

    Any other pipeline gives None, since only running it shows what it holds now.
    """
    if all(map(_holds_only_numbers, (step for step in _steps(stream) if not step._inputs()))):
        return None
    try:
        variant = tf.data.experimental.to_variant(stream)
        serialized = tf.raw_ops.DatasetToGraphV2(input_dataset=variant, external_state_policy=_FAIL_ON_OUTSIDE_STATE)
        fingerprint = int(stream.fingerprint())
    except tf.errors.OpError:
        return None
    graph = tf.compat.v1.GraphDef.FromString(serialized.numpy())
    # A shuffle's last input is a handle to its state, which only orders the elements.
    of_shuffles = {node.input[-1] for node in graph.node if node.op == "ShuffleDatasetV3"}
    nodes = [node for node in graph.node if node.name not in of_shuffles]
    nodes += [node for function in graph.library.function for node in function.node_def]
    readers = sum(bool(_READERS.fullmatch(node.op)) for node in nodes)
    if not readers or not all(map(_is_plain, nodes)) or readers != _count_readers_of_listed_files(graph):
        return None
    strings = sorted({text for constant in _constants(nodes, tf.string) for text in constant.flat})
    if any(b"://" in text for text in strings):
        return None
    # The fingerprint leaves out the seeds of shuffles, which decide what a later take() takes.
    seeds = [int(constant) for constant in _constants(nodes, tf.int64) if not constant.ndim]
    return (str(Path.cwd()), strings, str(stream.element_spec)), [fingerprint, seeds, *map(file_stamp, strings)]


def _constants(nodes: list[Any], dtype: tf.DType) -> Iterator[np.ndarray]:
    tensors = (node.attr["value"].tensor for node in nodes if node.op == "Const" and node.attr["dtype"].type == dtype)
    # tf.make_ndarray can't read strings as these graphs hold them.
    parsed = (tf.io.parse_tensor(tensor.SerializeToString(), dtype).numpy() for tensor in tensors)
    return (np.asarray(value, dtype.as_numpy_dtype) for value in parsed)


def _holds_only_numbers(source: tf.data.Dataset) -> bool:
    """Spares writing out the graph of a pipeline over arrays, which holds a copy of them."""
    specs = tf.nest.flatten(source.element_spec)
    return "TensorSlice" in type(source).__name__ and all(getattr(spec, "dtype", None) != tf.string for spec in specs)


def _is_plain(node: Any) -> bool:
    if _READERS.fullmatch(node.op) or _PLAIN_STEPS.fullmatch(node.op):
        return True
    is_handle = node.attr["dtype"].type in (tf.resource, tf.variant) if "dtype" in node.attr else False
    return not (is_handle or re.search("Dataset|File|PyFunc|Placeholder", node.op))


def _count_readers_of_listed_files(graph: Any) -> int:
    """Counts the readers that get their paths straight from constants, with no function on the way to change them."""
    steps = {node.name: node for node in graph.node}
    functions = {function.signature.name: function for function in graph.library.function}
    is_listed: dict[str, bool] = {}

    def called(node: Any) -> list[str]:
        return [value.func.name for value in node.attr.values() if value.HasField("func")]

    def has_listed_inputs(node: Any) -> bool:
        if node.name not in is_listed:
            inputs = [steps[name.lstrip("^").split(":")[0]] for name in node.input]
            is_listed[node.name] = all(
                not called(step) and not _READERS.fullmatch(step.op) and has_listed_inputs(step) for step in inputs
            )
        return is_listed[node.name]

    users: dict[str, list[Any]] = {}
    for node in graph.node:
        for name in called(node):
            users.setdefault(name, []).append(node)
    return sum(
        bool(_READERS.fullmatch(node.op)) and ":" not in node.input[0]  # Only a function's arguments have no colon.
        for name, nodes in users.items()
        if all(map(has_listed_inputs, nodes))
        for node in functions[name].node_def
    )
