"""How large a network is, without allocating its weights."""

import functools
import math
from dataclasses import dataclass

import keras

from nlrelu_tf.activations.catalogue import Activation
from nlrelu_tf.models.inspection import all_layers, is_graph
from nlrelu_tf.models.seeding import build_unallocated
from nlrelu_tf.networks.sources import Network


@dataclass(frozen=True)
class Size:
    """Counts for one example's forward pass."""

    parameters: int
    multiply_adds: int
    activations: int
    largest_activation: int

    @classmethod
    def of(cls, model: keras.Model, input_shape: tuple[int, ...]) -> "Size":
        multiply_adds, outputs = 0, []
        for layer in (layer for layer in all_layers(model) if not is_graph(layer)):
            for tensor in (tensor for node in layer._inbound_nodes for tensor in node.output_tensors):
                shape = [size or max(input_shape) for size in tensor.shape[1:]]
                outputs.append(math.prod(shape))
                kernels = sum(math.prod(weight.shape) for weight in layer.weights if len(weight.shape) > 1)
                multiply_adds += math.prod(shape[:-1]) * kernels
        return cls(model.count_params(), multiply_adds, sum(outputs), max(outputs))


@functools.lru_cache(maxsize=64)
def measure_network(network: Network, input_shape: tuple[int, ...], num_classes: int) -> Size:
    """Also raises any error that a mismatch between the network and the data would raise in a worker."""
    model = build_unallocated(lambda: network.assemble(Activation("relu"), input_shape, num_classes))
    return Size.of(model, input_shape)
