"""What goes into a training run."""

import hashlib
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from typing import Any

from nlrelu_tf.activations.catalogue import Activation
from nlrelu_tf.data.dataset import HOLDOUT
from nlrelu_tf.models.seeding import SeededModel
from nlrelu_tf.networks.sources import Network
from nlrelu_tf.training.feed import Feed
from nlrelu_tf.training.recipe import Recipe

# Raise this when a change alters what a spec computes, so that old and new results never pool.
RESULTS_VERSION = 2


@dataclass(frozen=True)
class RunSpec:
    """Everything that determines one training run.

    Attributes:
        data: The data set's fingerprint.
        folds, fold: The validation split, as in `Dataset.partition`.
        diagnose: Whether to measure the trained model's activations too.
        once: Makes the key unique, for a run that calls back into Python and so can't be told from another.
    """

    network: Network
    data: str
    activation: Activation
    recipe: Recipe
    seed: int
    folds: int = HOLDOUT
    fold: int = 0
    diagnose: bool = False
    once: str = ""

    @cached_property
    def key(self) -> str:
        stated = _stated(self, network=self.network.identity, activation=str(self.activation.identity))
        return hashlib.sha256(repr((RESULTS_VERSION, stated)).encode()).hexdigest()[:24]

    @cached_property
    def program(self) -> str:
        """Equal for runs that can share one compiled step."""
        activation = Activation.parse("nlrelu") if self.activation.name == "nlrelu" else self.activation
        recipe = replace(self.recipe, steps=0, learning_rate=0, until_flat=False)
        return replace(self, activation=activation, recipe=recipe, seed=0, folds=0, fold=0).key

    @property
    def code_modules(self) -> set[str]:
        """The user's modules whose code the run holds."""
        holders = (self.network, self.activation, self.recipe.objects)
        return {name for holder in holders if holder is not None for name in holder.code_modules}

    def build(self) -> SeededModel:
        return self.network.build(self.activation, self.seed, self.recipe.feed.input_shape, self.recipe.task.outputs)


def _stated(value: Any, **stand_ins: Any) -> Any:
    """The fields that aren't at their defaults, so that a new field leaves the keys as they were."""
    if not is_dataclass(value) or isinstance(value, Feed):
        return value
    items = ((item, getattr(value, item.name)) for item in fields(value) if item.compare)
    return {item.name: stand_ins.get(item.name) or _stated(each) for item, each in items if each != item.default}
