"""A user's own model, resolved once into a value that can travel to workers."""

import hashlib
import uuid
from dataclasses import dataclass, field
from typing import Any

import keras

from nlrelu_tf.activations.catalogue import ORIGINAL, Activation
from nlrelu_tf.errors import InputError
from nlrelu_tf.internals.snapshot import Snapshot
from nlrelu_tf.internals.variables import set_initializer
from nlrelu_tf.models.initializers import find_initializers
from nlrelu_tf.models.inspection import all_layers, has_call, is_stock, members
from nlrelu_tf.models.learned import choose_start
from nlrelu_tf.models.replacement import Survey, put_in
from nlrelu_tf.models.seeding import SeededModel
from nlrelu_tf.models.selection import Where
from nlrelu_tf.models.sites import Sites, required_inputs


@dataclass(frozen=True)
class UserNetwork:
    """An exact copy of a model, with the activations that a study replaces and the weights that it keeps.

    Attributes:
        identity: What a traced step can't show: the sites, the kept weights, and how the others are drawn.
        inputs: The shape and type of each input, in the nest that the model takes.
        original: The model as written.
        notes: What is replaced and left, and what happens to the weights.
        token: Tells networks apart, as `identity` doesn't cover what they compute.
        fresh: The numbers, in the snapshot, of the weights that each seed draws.
    """

    name: str = field(compare=False)
    identity: str
    inputs: Any = field(compare=False, repr=False)
    original: Activation = field(compare=False)
    notes: list[str] = field(compare=False, repr=False)
    snapshot: Snapshot = field(compare=False, repr=False)
    sites: Sites = field(compare=False, repr=False)
    fresh: frozenset[int] = field(compare=False, repr=False)
    token: str = field(default_factory=lambda: uuid.uuid4().hex, repr=False)
    learning_rate: float = 1e-3

    @classmethod
    def of(
        cls,
        model: keras.Model,
        inputs: Any = None,
        name: str | None = None,
        *,
        replace: Any = None,
        where: Where = None,
        weights: str | None = None,
    ) -> "UserNetwork":
        """`inputs` is a nest of `keras.KerasTensor`, as the model will get them. `model` isn't changed."""
        import tensorflow as tf

        inputs = required_inputs(model, inputs)
        name = name or model.name
        with tf.device("CPU:0"):  # A GPU's memory is for the workers.
            survey = Survey.of(model, inputs, replace, where, leave_frozen=True)
            _require_keras_state(survey.parts[0])
            survey.sites.require_some(name)
            start = choose_start(survey.snapshot, survey.parts, name, weights, _was_fitted(model))
        sites = survey.sites
        places = [(site.address, site.inside) for site in sites.replaced]
        return cls(
            name=name,
            identity=hashlib.sha256(f"{places} {start.identity}".encode()).hexdigest(),
            inputs=keras.tree.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), inputs),
            original=_as_written(sites),
            notes=[*sites.describe("Replaces"), *start.notes],
            snapshot=survey.snapshot,
            sites=sites,
            fresh=start.fresh,
        )

    @property
    def code_modules(self) -> frozenset[str]:
        """The names of the user's modules whose code it holds."""
        return self.snapshot.code_modules

    def build(self, activation: Activation, seed: int, input_shape: Any = None, outputs: Any = None) -> SeededModel:
        """A new copy with `activation` at its sites. A user's model has its own shapes, so it ignores the last two."""
        copy = self.snapshot.load()
        model, places = copy.root, copy.root.variables
        initializers = find_initializers(self.snapshot)
        for number in self.fresh:
            set_initializer(copy.parts[number], initializers[number])
        # NLReLU is always put in as a layer, since runs with different β share a model.
        if activation.is_original or (activation == self.original and activation.name != "nlrelu"):
            studied = [site.layer_in(model) for site in self.sites.replaced if not site.inside]
            studied = [item for item in studied if isinstance(item, keras.Layer)]
        else:
            studied = put_in(model, self.sites, activation)
        seeded = SeededModel(model, studied, seed, places)
        copy.allocate()
        return seeded


def _as_written(sites: Sites) -> Activation:
    spellings = {site.kind.spelling for site in sites.replaced}
    if len(spellings) == 1 and None not in spellings:
        return Activation.parse(spellings.pop())
    # Such as GELU's approximation, which has its family's name but no spelling of its own.
    first = sites.replaced[0].kind.name
    is_one_kind = all(site.kind.name == first and site.kind.spelling in (None, first) for site in sites.replaced)
    return Activation(ORIGINAL, given_label=first if is_one_kind else None)


def _was_fitted(model: keras.Model) -> bool:
    optimizer = getattr(model, "optimizer", None)
    return optimizer is not None and int(optimizer.iterations) > 0


def _require_keras_state(model: keras.Model) -> None:
    """A study seeds, checkpoints and restores the variables that Keras knows of."""
    import tensorflow as tf

    for layer in all_layers(model):
        if not has_call(model) and not layer.built and layer is not model:
            raise InputError(f"{model.name} has no call, so build its layer {layer.name!r} first, as with an Input.")
        if not is_stock(layer) and any(isinstance(item, tf.Variable) for _, item in members(layer)):
            raise InputError(
                f"Layer {layer.name!r} holds a tf.Variable, which Keras neither trains nor saves. "
                "Make it with add_weight or keras.Variable."
            )
