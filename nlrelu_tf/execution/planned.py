"""A run that is waiting for a worker, with its data and its cost."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.models.size import Size, measure_network
from nlrelu_tf.training.feed import Feed
from nlrelu_tf.training.loop import steps_worth
from nlrelu_tf.training.spec import RunSpec


@dataclass(frozen=True)
class Material:
    """A data set with the facts about it that many planned runs share."""

    dataset: Dataset
    _split_sizes: dict[tuple[int, int], tuple[int, int]] = field(default_factory=dict)
    _feeds: dict[Any, Feed] = field(default_factory=dict)

    def split_sizes(self, folds: int, fold: int) -> tuple[int, int]:
        if (folds, fold) not in self._split_sizes:
            training, validation = self.dataset.partition(folds, fold)
            self._split_sizes[folds, fold] = len(training), len(validation)
        return self._split_sizes[folds, fold]

    def feed(self, network: Any) -> Feed:
        if network not in self._feeds:
            self._feeds[network] = Feed.of(network, self.dataset)
        return self._feeds[network]


@dataclass(frozen=True, eq=False)
class PlannedRun:
    """A spec, its data, and any further columns for its row of the runs table."""

    spec: RunSpec
    material: Material
    labels: dict[str, Any] = field(default_factory=dict)

    @property
    def size(self) -> Size:
        shape = self.material.feed(self.spec.network).input_shape
        return measure_network(self.spec.network, shape, self.material.dataset.num_classes)

    @property
    def batch_size(self) -> int:
        return min(self.spec.batch_size, self.material.split_sizes(self.spec.folds, self.spec.fold)[0])

    @property
    def step_work(self) -> float:
        """A training step's multiply-adds: about three forward passes."""
        return 3.0 * self.batch_size * max(self.size.multiply_adds, 1)

    @cached_property
    def work(self) -> float:
        """The whole run's multiply-adds, with the final evaluation."""
        dataset = self.material.dataset
        return self.step_work * (self.spec.steps + steps_worth(len(dataset.y) + len(dataset.y_test), self.batch_size))

    def row(self) -> dict[str, Any]:
        spec, dataset = self.spec, self.material.dataset
        training, validation = self.material.split_sizes(spec.folds, spec.fold)
        return {
            "network": spec.network.name,
            "dataset": dataset.name,
            "activation": spec.activation.name,
            "beta": spec.activation.beta,
            "variant": spec.activation.label,
            **{name: getattr(spec, name) for name in ("learning_rate", "seed", "fold", "folds", "steps", "batch_size")},
            **{name: getattr(spec, name) for name in ("optimizer", "precision", "loss")},
            **{
                name: getattr(spec.network, name, None)
                for name in ("positions", "stem", "hidden_layers", "initializer")
            },
            **{"train_examples": training, "val_examples": validation, "test_examples": len(dataset.y_test)},
            **self.labels,
            "key": spec.key,
        }


def distinct(runs: Iterable[PlannedRun]) -> list[PlannedRun]:
    """One run for each key."""
    return list({run.spec.key: run for run in runs}.values())
