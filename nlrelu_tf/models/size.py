"""How large a network is."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import keras

from nlrelu_tf.models.inspection import all_layers, has_call, is_graph, is_stock, model_inputs, usable_names

# TensorFlow's ops that only give another view of their input.
_VIEWS = frozenset({"Reshape", "Identity", "Squeeze", "ExpandDims", "Placeholder", "EnsureShape", "IdentityN"})
_PRODUCTS = frozenset({"MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"})
_CONVOLUTIONS = frozenset({"Conv2D", "Conv3D", "DepthwiseConv2dNative", "Conv2DBackpropInput"})


@dataclass(frozen=True)
class Size:
    """Counts for one example's forward pass."""

    parameters: int
    multiply_adds: int
    activations: int
    largest_activation: int

    @classmethod
    def of(cls, model: keras.Model, inputs: Any) -> "Size":
        """`inputs` is a nest of tensors or their specs, with a batch axis."""
        counts = list(_count_model(model, inputs)) or [(0, 0, 1)]
        return cls(
            parameters=sum(math.prod(weight.shape) for weight in model.weights),
            multiply_adds=sum(multiply_adds * times for _, multiply_adds, times in counts),
            activations=sum(values * times for values, _, times in counts),
            largest_activation=max(values for values, _, _ in counts),
        )


# The values that a step gives, its multiply-adds, and how often it runs.
_Counts = Iterator[tuple[int, int, int]]


def _count_model(model: keras.Model, inputs: Any) -> _Counts:
    if not has_call(model):
        for inner in model.layers:
            if isinstance(inner, keras.Model) and (inner_inputs := model_inputs(inner)) is not None:
                yield from _count_model(inner, inner_inputs)
        return
    nodes = list(_nodes_of(model))
    if all(map(_is_plain, nodes)):
        yield from _count_nodes(nodes)
    else:
        longest = max((size or 1 for x in keras.tree.flatten(inputs) for size in x.shape[1:]), default=1)
        yield from _count_ops(_trace(model, inputs), longest)


def _nodes_of(model: keras.Model) -> Iterator[Any]:
    """Each call of a layer in a graph and those nested in it, or None for a model that isn't a graph."""
    graph = getattr(model, "_functional", model)
    if not isinstance(graph, keras.Function):
        yield None
        return
    for node in (node for level in graph._nodes_by_depth.values() for node in level):
        yield from _nodes_of(node.operation) if is_graph(node.operation) else [node]


def _is_plain(node: Any) -> bool:
    """Whether its output's shape tells all that it computes, which spares tracing the model."""
    if node is None or not isinstance(layer := node.operation, keras.Layer):
        return node is not None and type(node.operation).__name__ not in ("Matmul", "Einsum", "DotProductAttention")
    is_known = is_stock(layer) and not isinstance(layer, keras.layers.Lambda | keras.layers.Embedding)
    inner = [each for each in all_layers(layer)[1:] if each is not getattr(layer, "activation", None)]
    has_shape = all(None not in tensor.shape[1:] for tensor in node.output_tensors)
    return is_known and has_shape and not inner and "Attention" not in type(layer).__name__


def _count_nodes(nodes: list[Any]) -> _Counts:
    for node in nodes:
        weights = getattr(node.operation, "weights", ())
        kernels = sum(math.prod(weight.shape) for weight in weights if len(weight.shape) > 1)
        for tensor in node.output_tensors:
            shape = [size or 1 for size in tensor.shape[1:]]
            yield math.prod(shape), math.prod(shape[:-1]) * kernels, 1


def _trace(model: keras.Model, inputs: Any) -> Any:
    import tensorflow as tf

    specs = keras.tree.map_structure(lambda x: tf.TensorSpec([None, *x.shape[1:]], x.dtype), inputs)
    with usable_names(model):
        return tf.function(lambda x: model(x, training=True)).get_concrete_function(specs).graph


def _count_ops(graph: Any, longest: int, times: int = 1) -> _Counts:
    """Counts the tensors that have a batch axis, which is the first of unknown size."""
    import tensorflow as tf

    def sizes(tensor: Any) -> list[int]:
        shape = tensor.shape.as_list() if tensor.shape.rank else []
        if None in shape:
            shape[shape.index(None)] = 1
        return [size or longest for size in shape]

    for op in graph.get_operations():
        for name in {"body", "then_branch", "f"} & set(op.node_def.attr) if op.type != "Const" else ():
            steps = int(tf.get_static_value(op.inputs[1]) or -1) if name == "body" else 1
            inner = graph._get_function(op.get_attr(name).name).graph
            yield from _count_ops(inner, longest, times * (steps if steps > 0 else longest))
        for tensor in op.outputs[:1] if op.type not in _VIEWS else ():
            if tensor.dtype.is_floating and not tensor.shape.is_fully_defined():
                values = math.prod(sizes(tensor))
                yield values, values * _terms(op, [sizes(x) for x in op.inputs]), times


def _terms(op: Any, shapes: list[list[int]]) -> int:
    """How many products are summed into each value of an op's result."""
    if op.type in _PRODUCTS and shapes[0]:
        return shapes[0][-2 if op.get_attr("transpose_a" if op.type == "MatMul" else "adj_x") else -1]
    if op.type in _CONVOLUTIONS:
        return math.prod(shapes[1][: -2 if op.type.startswith("Depthwise") else -1])
    if op.type == "Einsum" and len(shapes) == 2:
        operands, _, result = op.get_attr("equation").decode().partition("->")
        before, _, after = operands.partition(",")[0].partition("...")
        axes = [*zip(before, shapes[0], strict=False), *zip(after[::-1], shapes[0][::-1], strict=False)]
        return math.prod(size for letter, size in axes if letter not in result)
    return 0


@functools.lru_cache(maxsize=16)
def measure_network(network: Any, input_shape: Any, outputs: int) -> Size:
    """Also raises any error that a mismatch between the network and the data would raise in a worker."""
    import tensorflow as tf

    if hasattr(network, "outline"):  # One of the papers', which needn't be allocated.
        model = network.outline(network.original, input_shape, outputs)
        return Size.of(model, model.input)
    with tf.device("CPU:0"):
        return Size.of(network.snapshot.restore(), network.inputs)
