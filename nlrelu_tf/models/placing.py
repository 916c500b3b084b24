"""Puts an activation into a model in place, so that the model can still be saved and loaded."""

import functools
from collections.abc import Sequence
from typing import Any

import keras

from nlrelu_tf.internals.snapshot import Snapshot
from nlrelu_tf.internals.variables import allocate, unlocked
from nlrelu_tf.models.flow import functions_of
from nlrelu_tf.models.inspection import Address, follow, is_graph, members, with_item

_REPLACED = "_replaced_activations"


def place(root: keras.Layer, address: Address, new: Any) -> Any:
    """Puts a layer or function at an address, and returns what is there now. Its variables may need allocating."""
    trail = follow(root, address)
    depth = max(number for number, item in enumerate(trail[:-1]) if isinstance(item, keras.Layer))
    holder, old = trail[depth], trail[-1]
    if isinstance(old, keras.Operation) and isinstance(new, keras.Layer):
        # The old object turns into the new layer, since nodes, lists and closures may all refer to it.
        was_layer, nodes = isinstance(old, keras.Layer), old._inbound_nodes
        new = Snapshot.of(new).load(into=old).root
        vars(new)["_inbound_nodes"] = nodes
        for node in nodes:  # The old one may have been given a mask too.
            node.arguments = type(node.arguments)(node.input_tensors[0])
        if was_layer:
            return new
        if isinstance(holder, keras.Function):
            holder._layers = list(dict.fromkeys([*holder.layers, *holder._layers]))
            return new
    with unlocked(holder):
        setattr(holder, str(address[depth]), with_item(trail[depth + 1], address[depth + 1 :], new))
    return new


def remember_in_configs(root: keras.Layer, replaced: Sequence[Address]) -> None:
    """A custom layer's constructor makes its old activations again on loading, so its config must list the new."""
    for address in replaced:
        *holders, new = follow(root, address)
        for depth, holder in enumerate(holders):
            if isinstance(holder, keras.Layer) and not _config_shows(holder, new):
                _remember(holder, [address[depth:]])
                break


def _config_shows(layer: keras.Layer, activation: Any) -> bool:
    if isinstance(layer, keras.layers.Bidirectional) and any(w.shape for w in getattr(activation, "weights", ())):
        return False  # It would load with unbuilt copies of the activation, and so without these weights.
    home = type(layer).__module__
    return home.startswith("keras.") and (is_graph(layer) or ".applications." not in home)


def _remember(layer: keras.Layer, replaced: Sequence[Address]) -> None:
    layer_class: Any = type(layer)
    if not isinstance(layer, WithActivations):
        object.__setattr__(layer, "__class__", _with_activations(layer_class))
    vars(layer)[_REPLACED] = tuple(dict.fromkeys([*vars(layer).get(_REPLACED, ()), *replaced]))


@functools.cache
def _with_activations(layer_class: type) -> type:
    names = {"__module__": layer_class.__module__, "__qualname__": layer_class.__qualname__}
    subclass = type(layer_class)(layer_class.__name__, (WithActivations, layer_class), names)
    return keras.saving.register_keras_serializable("nlrelu_tf", WithActivations.__name__)(subclass)


@keras.saving.register_keras_serializable("nlrelu_tf")
class WithActivations:
    """Mixed into a custom layer or model whose activations were replaced. Its config is the layer's own, and those."""

    def get_config(self: Any) -> dict[str, Any]:
        mixed = type(self)
        object.__setattr__(self, "__class__", mixed.__bases__[1])
        try:
            layer = keras.saving.serialize_keras_object(self)
        finally:
            object.__setattr__(self, "__class__", mixed)
        layer.pop("compile_config", None)  # It is compiled once it has all its weights.
        activations = [
            {"address": list(address), "activation": keras.activations.serialize(follow(self, address)[-1])}
            for address in vars(self)[_REPLACED]
        ]
        return {"name": self.name, "layer": layer, "activations": activations}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        layer = keras.saving.deserialize_keras_object(config["layer"])
        for entry in config["activations"]:
            _place_saved(layer, tuple(entry["address"]), entry["activation"])
        _remember(layer, [tuple(entry["address"]) for entry in config["activations"]])
        return layer


def _place_saved(layer: keras.Layer, address: Address, saved: Any) -> None:
    """Waits for any layer on the way that makes its parts only when it is built."""
    # A file may only name the layers and functions that a layer holds, and no other attribute.
    held = {steps: item for steps, item in members(layer) if isinstance(item, keras.Operation)}
    if address in held or address in functions_of(layer):
        saved = dict(saved) if isinstance(saved, dict) else saved
        build_config = saved.pop("build_config", None) if isinstance(saved, dict) else None
        new = place(layer, address, keras.activations.deserialize(saved))
        allocate(getattr(new, "variables", ()))
        if build_config and not new.built:
            new.build_from_config(build_config)
        return
    for steps, inner in held.items():
        if address[: len(steps)] == steps and isinstance(inner, keras.Layer):
            _place_saved(inner, address[len(steps) :], saved)
            return
    if layer.built:
        raise ValueError(f"The saved layer {layer.name!r} has no activation at {address}.")
    build = layer.build

    @functools.wraps(build)
    def build_then_place(*args: Any, **kwargs: Any) -> None:
        vars(layer)["build"] = build
        build(*args, **kwargs)
        _place_saved(layer, address, saved)

    vars(layer)["build"] = build_then_place
