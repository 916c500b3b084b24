"""Replaces a model's activations, in an exact copy of it."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import keras

from nlrelu_tf.activations.catalogue import Activation
from nlrelu_tf.errors import InputError, blaming_input
from nlrelu_tf.internals.seeds import global_seed
from nlrelu_tf.internals.snapshot import Snapshot
from nlrelu_tf.internals.variables import allocate, unallocated
from nlrelu_tf.models.flow import trace_flow
from nlrelu_tf.models.inspection import all_layers, has_call, is_graph, usable_names
from nlrelu_tf.models.placing import place, remember_in_configs
from nlrelu_tf.models.selection import Where
from nlrelu_tf.models.sites import Site, Sites, required_inputs, sites_in


def replace_activations(
    model: keras.Model,
    activation: Any = "nlrelu",
    beta: float = 1.0,
    where: Where = None,
    *,
    replace: Any = None,
    inputs: Any = None,
    verbose: bool = True,
) -> keras.Model:
    """Returns a copy of `model`, with all its weights, whose hidden activations are another one.

    Gates, softmaxes and the outputs' activations stay. If `model` is compiled, so is the copy, with a fresh optimiser.
    `model` isn't changed.

    Args:
        model: A Sequential, functional or subclassed model.
        activation: A name such as `"nlrelu"` or `"lrelu:0.2"`, a layer or a function.
        beta: NLReLU's β, unless `activation` names one.
        where: A function from a layer to whether to replace in it, or such layers or their names. Selecting a nested
            model or a wrapper selects all inside it.
        replace: Which activations: kinds such as `"gelu"` or `"tanh"`, or your own functions and layer classes or
            their names. By default `"rectifiers"`: ReLU in all its forms, ELU, SELU, GELU, swish, mish and the like.
        inputs: A batch as the model takes it. Only a model that isn't built yet, or a subclassed one whose inputs
            aren't floats, needs it.
        verbose: Whether to print what was replaced and what was left.
    """
    replacement = Activation.parse(activation, beta)
    if inputs is not None:
        inputs = keras.tree.map_structure(_like_batch, inputs)
    survey = Survey.of(model, required_inputs(model, inputs), replace, where)
    survey.sites.require_some(model.name)
    copy = survey.snapshot.load()
    new_layers = put_in(copy.root, survey.sites, replacement)
    new_model = copy.allocate()
    allocate(variable for layer in new_layers for variable in layer.variables)
    if verbose:
        print("\n".join(survey.sites.describe("Replaced")), file=sys.stderr)
    return new_model


def _like_batch(batch: Any) -> keras.KerasTensor:
    return keras.KerasTensor((None, *batch.shape[1:]), keras.backend.result_type(batch.dtype))


@dataclass(frozen=True)
class Survey:
    """A built copy of a user's model, and what was found in it.

    Attributes:
        parts: The objects of the copy that the snapshot was taken of, the model first.
    """

    snapshot: Snapshot
    parts: list[Any]
    sites: Sites

    @classmethod
    def of(cls, model: keras.Model, inputs: Any, replace: Any, where: Where, leave_frozen: bool = False) -> "Survey":
        snapshot, originals = Snapshot.with_parts(model)
        copy = snapshot.load()
        working = copy.allocate()
        was_built = [layer.built for layer in all_layers(working)]
        with global_seed(0):  # Frozen layers keep the random weights that they get here.
            _build(working, inputs)
            flow = trace_flow(working, inputs)
        require_independence(model, flow.captures)
        by_copy = {id(part): original for part, original in zip(copy.parts, originals, strict=True)}
        sites = sites_in(working, flow, replace, where, leave_frozen=leave_frozen, originals=by_copy)
        if was_built == [layer.built for layer in all_layers(working)]:
            return cls(snapshot, copy.parts, sites)
        return cls(*Snapshot.with_parts(working), sites)


def _build(model: keras.Model, inputs: Any) -> None:
    if all(layer.built for layer in all_layers(model)) or not has_call(model):
        return
    with blaming_input(f"Model {model.name!r} can't be built for its inputs"), usable_names(model):
        if is_graph(model) and not model.built and isinstance(inputs, keras.KerasTensor):
            model.build(inputs.shape)
        elif not is_graph(model):
            # Unlike a symbolic call, a real one lets layers make their variables from arrays.
            model(keras.tree.map_structure(_zeros_like, inputs))


def _zeros_like(tensor: keras.KerasTensor) -> Any:
    return keras.ops.zeros([tensor.shape[0] or 2, *(size or 32 for size in tensor.shape[1:])], tensor.dtype)


def require_independence(model: keras.Model, captures: Iterable[Any]) -> None:
    """`captures` are the tensors that a TensorFlow graph of a copy of `model` took from outside."""
    read = set(map(id, captures))
    for variable in model.weights if read else ():
        if id(variable.handle) in read:
            raise InputError(
                f"The code of {model.name!r} reaches its weight {variable.path!r} through a global or a class's "
                "closure, so a copy would still use the original's. Keep that layer or variable in an attribute."
            )


def put_in(model: keras.Model, sites: Sites, activation: Activation) -> list[keras.Layer]:
    """Changes `model`, and returns the layers that it now has at the sites. Their variables may need allocating."""
    placed = []
    for site in sites.replaced:
        # By name, Keras can still fuse a function with the layer that holds it.
        new = activation.function if site.inside else None
        new = new or _layer_for(site, site.layer_in(model), activation)
        placed.append(place(model, (*site.address, *site.inside), new))
    vars(model).pop("_compiled_trainable_state", None)  # Keras would warn that layers were added after compiling.
    remember_in_configs(model, [(*site.address, *site.inside) for site in sites.replaced])
    return [item for item in placed if isinstance(item, keras.Layer)]


def _layer_for(site: Site, owner: Any, activation: Activation) -> keras.Layer:
    is_layer = isinstance(owner, keras.Layer)
    dtype = site.dtype or (owner.compute_dtype if is_layer else None)
    if dtype in ("float16", "bfloat16"):
        dtype = f"mixed_{dtype}"
    name = "_".join(str(step).strip("_") for step in (site.name, *site.inside))

    def build() -> keras.Layer:
        layer = activation.layer(name, owner.dtype_policy.name if is_layer and not site.inside else dtype)
        with usable_names(layer):
            for shape in site.shapes[:1] if not layer.built else ():
                layer(keras.KerasTensor(shape, site.dtype))
        layer._inbound_nodes.clear()
        return layer

    try:
        with unallocated():
            layer = build()
    except ValueError:  # A variable that is made from an array can't wait.
        layer = build()
    if len({shape[-1] for shape in site.shapes}) > 1 and any(weight.shape for weight in layer.weights):
        raise InputError(f"{activation.label} has weights for one width, but {site.name!r} is used on {site.shapes}.")
    if not site.inside:
        layer.supports_masking = is_layer and owner.supports_masking
        layer.activity_regularizer = getattr(owner, "activity_regularizer", None) or layer.activity_regularizer
    return layer
