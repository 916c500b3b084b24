"""A run that is waiting for a worker, with its data and its cost."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.models.size import Size, measure_network
from nlrelu_tf.training.loop import steps_worth
from nlrelu_tf.training.spec import RunSpec

NETWORK_OPTIONS = ("positions", "stem", "hidden_layers", "initializer")


@dataclass(frozen=True)
class Material:
    """A data set with the facts about it that many planned runs share."""

    dataset: Dataset
    _split_sizes: dict[tuple[int, int], tuple[int, int]] = field(default_factory=dict)

    def split_sizes(self, folds: int, fold: int) -> tuple[int, int]:
        if (folds, fold) not in self._split_sizes:
            training, validation = self.dataset.partition(folds, fold)
            self._split_sizes[folds, fold] = len(training), len(validation)
        return self._split_sizes[folds, fold]


@dataclass(frozen=True, eq=False)
class PlannedRun:
    """A spec, its data, and any further columns for its row of the runs table."""

    spec: RunSpec
    material: Material
    labels: dict[str, Any] = field(default_factory=dict)

    @property
    def size(self) -> Size:
        recipe = self.spec.recipe
        return measure_network(self.spec.network, recipe.feed.input_shape, recipe.task.outputs)

    @property
    def batch_size(self) -> int:
        return min(self.spec.recipe.batch_size, self.material.split_sizes(self.spec.folds, self.spec.fold)[0])

    @property
    def step_work(self) -> float:
        """A training step's multiply-adds: about three forward passes."""
        return 3.0 * self.batch_size * max(self.size.multiply_adds, 1)

    @cached_property
    def work(self) -> float:
        """The whole run's multiply-adds, with the final evaluation. A run that stops early does less."""
        dataset = self.material.dataset
        evaluation = steps_worth(dataset.size + dataset.test_size, self.batch_size)
        return self.step_work * (self.spec.recipe.steps + evaluation)

    def row(self) -> dict[str, Any]:
        spec, recipe, dataset = self.spec, self.spec.recipe, self.material.dataset
        training, validation = self.material.split_sizes(spec.folds, spec.fold)
        return {
            "network": spec.network.name,
            "dataset": dataset.name,
            "activation": spec.activation.name,
            "beta": spec.activation.beta,
            "variant": spec.activation.label,
            **{name: getattr(spec, name) for name in ("seed", "fold", "folds")},
            **{name: getattr(recipe, name) for name in ("learning_rate", "steps", "until_flat", "batch_size")},
            **recipe.labels,
            **{name: getattr(spec.network, name, None) for name in NETWORK_OPTIONS},
            **{"train_examples": training, "val_examples": validation, "test_examples": dataset.test_size},
            **{"role": "scored", "rate_chosen": False},
            **self.labels,
            "key": spec.key,
        }


def distinct(runs: Iterable[PlannedRun]) -> list[PlannedRun]:
    """One run for each key."""
    return list({run.spec.key: run for run in runs}.values())
