"""A hash of what a traced TensorFlow graph computes."""

import graphlib
import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

# What these do can't be read from the graph.
_OPAQUE = frozenset({"PyFunc", "PyFuncStateless", "EagerPyFunc", "ReadFile"})
_NAMES_AND_SEEDS = frozenset({"seed", "seed2", "shared_name", "container", "config_proto"})
_UNORDERED = frozenset({"AddN"})


class _OpaqueError(Exception):
    pass


def fingerprint(function: Any, ignoring: Iterable[Any] = ()) -> str | None:
    """Hashes a concrete function with its constants, captured values and nested functions, but not names or op seeds.

    Returns None if it calls back into Python, or holds a resource whose content can't be read.

    Args:
        function: A concrete function.
        ignoring: Variables, Keras's or TensorFlow's, whose values don't matter.
    """
    ignored = {id(variable.handle) for variable in ignoring}
    variables = {id(variable.handle): variable for variable in function.graph.variables}
    try:
        parts = [_hash_graph(function.graph, {})]
        for tensor in function.captured_inputs:
            if id(tensor) in ignored:
                parts.append(b"ignored")
            elif id(tensor) in variables or tensor.dtype not in (tf.resource, tf.variant):
                parts.append(hash_array(variables.get(id(tensor), tensor).numpy()))
            else:
                parts += _hash_table(function.graph, tensor)
    except _OpaqueError:
        return None
    return _hash(parts).hex()


def hash_array(value: Any) -> bytes:
    array = np.asarray(value)
    content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return _hash([f"{array.dtype}{array.shape}".encode(), content])


def _hash(parts: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8, "little"))
        digest.update(part)
    return digest.digest()


def _hash_table(graph: Any, handle: tf.Tensor) -> list[bytes]:
    """The entries of a lookup table, such as a vocabulary."""
    inner = next(inner for outer, inner in graph.captures if outer is handle)
    for lookup in inner.consumers():
        if lookup.type == "LookupTableFindV2":
            types = {"Tkeys": lookup.get_attr("Tin"), "Tvalues": lookup.get_attr("Tout")}
            keys, values = (part.numpy() for part in tf.raw_ops.LookupTableExportV2(table_handle=handle, **types))
            order = np.argsort(keys)
            return [hash_array(keys[order]), hash_array(values[order])]
    raise _OpaqueError


def _hash_graph(graph: Any, functions: dict[str, bytes]) -> bytes:
    """Each op is hashed from its inputs, since the order in which a tape makes ops differs between processes."""

    def hash_function(name: str) -> bytes:
        if name not in functions:
            functions[name] = _hash_graph(graph._get_function(name).graph, functions)
        return functions[name]

    def hash_attribute(value: Any) -> bytes:
        called = [value.func] if value.HasField("func") else value.list.func
        return _hash(hash_function(each.name) for each in called) if called else value.SerializeToString()

    hashes: dict[str, bytes] = {}
    places = {tensor.op.name: place for place, tensor in enumerate(graph.inputs)}
    # Two random ops with the same inputs draw different values.
    draws = {op.name: place for place, op in enumerate(op for op in graph.get_operations() if _is_draw(op))}
    for op in _inputs_first(graph.get_operations()):
        if op.type in _OPAQUE:
            raise _OpaqueError
        attributes = op.node_def.attr
        parts = [f"{op.type} {places.get(op.name)} {draws.get(op.name)}".encode()]
        if not _is_message(op):
            for name in sorted(attributes):
                if name not in _NAMES_AND_SEEDS and not name.startswith("_"):
                    parts += [name.encode(), hash_attribute(attributes[name])]
        inputs = [hashes[tensor.op.name] + b"%d" % tensor.value_index for tensor in op.inputs]
        parts += sorted(inputs) if op.type in _UNORDERED else inputs
        parts += [str(tensor.shape).encode() for tensor in op.outputs]
        parts += sorted(hashes[earlier.name] for earlier in op.control_inputs)
        hashes[op.name] = _hash(parts)
    return _hash([*sorted(hashes.values()), *(hashes[tensor.op.name] for tensor in graph.outputs)])


def _inputs_first(ops: list[tf.Operation]) -> list[tf.Operation]:
    """The gradient of a loop gives that loop inputs that were made after it."""
    by_name = {op.name: op for op in ops}
    needs = {op.name: [x.op.name for x in op.inputs] + [earlier.name for earlier in op.control_inputs] for op in ops}
    return [by_name[name] for name in graphlib.TopologicalSorter(needs).static_order()]


def _is_draw(op: tf.Operation) -> bool:
    return any(attribute.name == "seed2" for attribute in op.op_def.attr)


def _is_message(op: tf.Operation) -> bool:
    """Whether this is the text of an assertion, which names tensors."""
    is_text = op.type == "Const" and op.outputs[0].dtype == tf.string
    return is_text and all(consumer.type == "Assert" for consumer in op.outputs[0].consumers())
