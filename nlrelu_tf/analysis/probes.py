"""Catches what goes into each hidden activation of a model, and what comes out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from nlrelu_tf.models.flow import trace_flow
from nlrelu_tf.models.inspection import addresses, all_layers, follow, overriding, with_item
from nlrelu_tf.models.selection import Where
from nlrelu_tf.models.sites import Site, sites_in


@dataclass(frozen=True)
class Use:
    """One call of the layer, operation or function `activation`."""

    site: Site
    activation: Any
    inputs: tf.Tensor
    outputs: tf.Tensor


def hidden_sites(model: keras.Model, inputs: Any, replace: Any, where: Where) -> list[Site]:
    """Those that `replace_activations` would choose. Without `replace`, tanh and the like count too."""
    flow = trace_flow(model, inputs)
    if replace is None:
        others = {site.kind.name for site in sites_in(model, flow, None, None).left}
        replace = ["rectifiers", *(others - {"softmax"})]
    # A recurrent layer's activations live inside a loop, out of reach.
    looped = {part for layer in all_layers(model) if isinstance(layer, keras.layers.RNN) for part in addresses(layer)}
    return [site for site in sites_in(model, flow, replace, where).replaced if site.layer_in(model) not in looped]


@contextmanager
def probing(model: keras.Model, sites: Sequence[Site], tape: tf.GradientTape) -> Iterator[list[Use]]:
    """Notes each use of the sites while the model is traced, and has `tape` watch their inputs."""
    uses: list[Use] = []
    graph = tf.compat.v1.get_default_graph()

    def probe(site: Site, activation: Any, function: Any, *arguments: Any, **options: Any) -> Any:
        if tf.compat.v1.get_default_graph() is not graph:  # A branch or a loop of the model's own.
            return function(*arguments, **options)
        # A tensor of its own keeps out the gradient that reaches the input by other ways, such as a skip connection.
        inputs = tf.identity(arguments[0] if arguments else options.pop(next(iter(options))))
        tape.watch(inputs)
        outputs = function(inputs, *arguments[1:], **options)
        uses.append(Use(site, activation, inputs, outputs))
        return outputs

    changes: dict[str, dict[Any, Any]] = defaultdict(dict)
    # A `tf.function` would hide its inside, and remember the probes.
    changes["call"] = {layer: layer.call.python_function for layer in all_layers(model) if _is_traced(layer.call)}
    for site in sites:
        owner = site.layer_in(model)
        if site.inside:
            name, function = str(site.inside[0]), follow(owner, site.inside)[-1]
            held = changes[name].get(owner, vars(owner)[name])
            changes[name][owner] = with_item(held, site.inside[1:], partial(probe, site, function, function))
        else:
            changes["call"][owner] = partial(probe, site, owner, changes["call"].get(owner, owner.call))
    with ExitStack() as stack:
        for name, values in changes.items():
            stack.enter_context(overriding(name, values))
        yield uses


def _is_traced(function: Any) -> bool:
    return hasattr(function, "python_function")
