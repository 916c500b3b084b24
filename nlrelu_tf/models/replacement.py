"""Replaces a model's ReLUs by rewriting its config."""

import copy
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import keras

from nlrelu_tf.activations.catalogue import Activation
from nlrelu_tf.errors import InputError
from nlrelu_tf.models.configs import Description, dictionaries
from nlrelu_tf.models.custom_code import names_in
from nlrelu_tf.models.inspection import (
    all_layers,
    is_graph,
    is_stock,
    refresh_state,
    require_graph,
    steps_of,
    trace,
    variables_by_path,
)

_Where = Callable[[Any], bool]
_CAPPED = ("relu6", "Relu6")
_LEAKY = ("leaky_relu", "LeakyReLU", "LeakyRelu", "PReLU")
_NAMES_SHOWN = 6


@dataclass
class Sites:
    """Where a model has ReLUs.

    Attributes:
        replaced: For each ReLU to replace, the place of its holder among the config's dictionaries, the key that
            holds it (None if the holder is the ReLU), and the name that its replacement takes.
        left: The reason for leaving each of the others, by layer name.
    """

    replaced: list[tuple[int, str | None, str]] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(name for _, _, name in self.replaced)

    def holds(self, layer: keras.Layer) -> bool:
        """Whether `layer`, in a rewritten model, is a replacement."""
        # Names are unique only within one model, so a nested model may give a ReLU's name to another kind of layer.
        other_kind = is_graph(layer) or hasattr(layer, "kernel_initializer") or hasattr(layer, "gamma_initializer")
        return layer.name in self.names and not other_kind

    def describe(self, verb: str) -> str:
        lines = [f"{verb} {len(self.names)} ReLU(s): {_some(list(dict.fromkeys(site[2] for site in self.replaced)))}."]
        for reason in dict.fromkeys(self.left.values()):
            names = [name for name, why in self.left.items() if why == reason]
            lines.append(f"Left {len(names)} ({reason}): {_some(names)}.")
        return " ".join(lines if self.replaced else lines[1:])


def _some(names: list[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {len(names) - _NAMES_SHOWN} more" if names[_NAMES_SHOWN:] else "")


def replace_activations(
    model: keras.Model,
    activation: Any = "nlrelu",
    beta: float = 1.0,
    where: _Where | str | Collection[str] | None = None,
    *,
    verbose: bool = True,
) -> keras.Model:
    """Returns a copy of `model`, with all its weights, whose plain ReLUs are another activation.

    It finds `ReLU` and `Activation` layers, `activation="relu"` inside layers, and `keras.ops.relu`. Capped and leaky
    ReLUs, and an output's activation, stay. The copy isn't compiled, and `model` isn't changed.

    Args:
        model: A built Sequential or functional model.
        activation: A name such as `"nlrelu"` or `"elu"`, or a layer.
        beta: NLReLU's β, unless `activation` names one.
        where: A function from a layer to whether to replace in it, or the names of such layers. Selecting a nested
            model or a wrapper selects all inside it.
        verbose: Whether to print what was replaced and what was left.
    """
    replacement = Activation.parse(activation, beta)
    require_graph(model)
    description = Description.of(model)
    sites = find_sites(model, description, _as_predicate(where, model))
    new_model = rewrite(description, sites, replacement).build()
    if not all(layer.built for layer in all_layers(new_model)):
        trace(new_model)
    targets = variables_by_path(new_model, sites.holds)
    for path, variable in variables_by_path(model, lambda layer: False).items():
        targets[path].assign(variable)
        targets[path].trainable = variable.trainable
    refresh_state(new_model)
    if verbose:
        print(sites.describe("Replaced"), file=sys.stderr)
    return new_model


def _as_predicate(where: _Where | str | Collection[str] | None, model: keras.Model) -> _Where:
    if where is None or callable(where):
        return where or (lambda layer: True)
    names = {where} if isinstance(where, str) else {getattr(item, "name", item) for item in where}
    unknown = names - {
        step.name for layer in all_layers(model) for step in (steps_of(layer) if is_graph(layer) else [layer])
    }
    if unknown:
        raise InputError(f"where names layers that the model doesn't have: {sorted(unknown)}")
    return lambda layer: layer.name in names


def find_sites(model: keras.Model, description: Description, where: _Where = lambda layer: True) -> Sites:
    """Raises an error if there is nothing to replace."""
    sites = Sites()
    places = {id(entry): place for place, entry in enumerate(dictionaries(description.config))}
    outputs = {id(step) for step in _output_steps(model)}

    def visit(entry: dict[str, Any], step: Any, selected: bool) -> None:
        if is_graph(step):
            children = {child.name: child for child in steps_of(step)}
            for child_entry in entry["config"]["layers"]:
                child = children.get(child_entry["config"].get("name"))
                if child is not None and not isinstance(child, keras.layers.InputLayer):
                    visit(child_entry, child, selected or bool(where(child)))
            return
        inner = {layer.name: layer for layer in all_layers(step)} if isinstance(step, keras.Layer) else {}
        found = [(holder, key, kind) for holder in _layer_entries(entry) for key, kind in _rectifiers(holder)]
        # A custom layer or a wrapped model may hold hidden layers, even if it comes last.
        is_output = id(step) in outputs and is_stock(step) and not any(map(is_graph, inner.values()))
        for holder, key, kind in found:
            name = holder["config"].get("name", step.name)
            if kind != "plain":
                sites.left[name] = kind
            elif is_output and key in (None, "activation"):
                sites.left[name] = "an output's activation"
            elif not (selected or (holder is not entry and name in inner and where(inner[name]))):
                sites.left[name] = "not selected"
            else:
                sites.replaced.append((places[id(holder)], key, name if key is None else f"{name}_{key}"))
        if not found and any(map(_computes_relu, inner.values())):
            sites.left[step.name] = "fixed in a custom layer's code; give that layer an `activation` argument"

    visit(description.config, model, False)
    if not sites.replaced:
        raise InputError(f"Model {model.name!r} has no plain ReLU to replace. {sites.describe('')}".strip())
    return sites


def _output_steps(model: keras.Model) -> list[Any]:
    steps = (
        model.layers[-1:]
        if isinstance(model, keras.Sequential)
        else [x._keras_history.operation for x in model.outputs]
    )
    return [last for step in steps for last in (_output_steps(step) if is_graph(step) else [step])]


def _layer_entries(entry: dict[str, Any]) -> list[dict[str, Any]]:
    """The entry of a layer, and those of the layers that it wraps or takes as arguments."""
    inside = dictionaries(entry["config"])
    return [entry, *(item for item in inside if "class_name" in item and isinstance(item.get("config"), dict))]


def _rectifiers(entry: dict[str, Any]) -> list[tuple[str | None, str]]:
    """The keys of a layer's config that hold a ReLU (None for the layer itself), each with its kind."""
    name, config = entry["class_name"], entry["config"]
    if name in ("ReLU", "Relu") and str(entry.get("module")).startswith("keras"):
        if config.get("max_value") is not None:
            return [(None, "capped")]
        return [
            (None, "leaky" if config.get("negative_slope") else "thresholded" if config.get("threshold") else "plain")
        ]
    kinds = {"relu": "plain", **dict.fromkeys(_CAPPED, "capped"), **dict.fromkeys(_LEAKY, "leaky")}
    if name in kinds:
        return [(None, kinds[name])]
    found = []
    for key, value in config.items():
        function = value.get("config") if isinstance(value, dict) and value.get("class_name") == "function" else value
        if isinstance(function, str) and function in kinds and ("activation" in key or key in ("act", "function")):
            found.append((None if name in ("Activation", "Lambda") else key, kinds[function]))
    return found


def _computes_relu(layer: keras.Layer) -> bool:
    if isinstance(layer, keras.layers.ReLU) or getattr(layer, "activation", None) is keras.activations.relu:
        return True
    own_code = layer.function if isinstance(layer, keras.layers.Lambda) else type(layer).call
    return not is_stock(own_code) and hasattr(own_code, "__code__") and "relu" in names_in(own_code.__code__)


def rewrite(description: Description, sites: Sites, activation: Activation) -> Description:
    """The description with `activation` at each site. The graph keeps its shape and its layers' names."""
    config = copy.deepcopy(description.config)
    entries = list(dictionaries(config))
    template = activation.layer("template")
    serialized = Description.of(template)
    # By name, Keras can still fuse these with the layer that holds them.
    by_name = activation.name if activation.name == "relu" or type(template) is keras.layers.Activation else None
    for place, key, name in sites.replaced:
        holder, new = entries[place], copy.deepcopy(serialized.config)
        new.pop("build_config", None)
        new["config"].update(name=name, dtype=copy.deepcopy(holder["config"].get("dtype")))
        for entry in dictionaries(new):
            entry.pop("shared_object_id", None)
        if key is not None:
            holder["config"][key] = by_name if by_name and not activation.custom else new
            continue
        holder.update(new)
        for node in holder.get("inbound_nodes", ()):
            if not node["args"]:
                node["args"] = [node["kwargs"].get("x", node["kwargs"].get("inputs"))]
            node.update(args=node["args"][:1], kwargs={})
    return replace(
        description, config=config, custom_objects={**description.custom_objects, **serialized.custom_objects}
    )
