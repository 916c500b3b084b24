"""The one place where specs are built."""

import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import keras
import numpy as np

from nlrelu_tf.activations.catalogue import Activation
from nlrelu_tf.data.dataset import HOLDOUT, Dataset
from nlrelu_tf.errors import InputError, blaming_input
from nlrelu_tf.execution.planned import Material, PlannedRun
from nlrelu_tf.models.replacement import require_independence
from nlrelu_tf.models.seeding import SeededModel
from nlrelu_tf.models.user import UserNetwork
from nlrelu_tf.networks.catalogue import CatalogueNetwork
from nlrelu_tf.networks.sources import Network
from nlrelu_tf.studies import recipes
from nlrelu_tf.studies.judging import Wanted, judged_by_name
from nlrelu_tf.studies.rehearsal import CALLS_PYTHON, rehearse
from nlrelu_tf.tasks.losses import loss_name
from nlrelu_tf.tasks.task import Task
from nlrelu_tf.training.batches import splits_of
from nlrelu_tf.training.compiling import compiled_settings, has_own_loss
from nlrelu_tf.training.feed import Feed, training_sample
from nlrelu_tf.training.forward import ForwardPass
from nlrelu_tf.training.recipe import Recipe
from nlrelu_tf.training.spec import RunSpec
from nlrelu_tf.training.task_choice import Head, choose_task

# TensorFlow 1's value, which the NLReLU paper used. Keras's is 1e-7.
_PAPERS_ADAM_EPSILON = 1e-8
MODEL_OPTIONS = ("replace", "where", "weights")


@dataclass(frozen=True, eq=False)
class Design:
    """All of a run but its activation, seed and fold.

    Attributes:
        rate_is_given: Whether the user stated or compiled the recipe's rate. If not, a search starts from it.
    """

    network: Network
    material: Material
    recipe: Recipe
    rate_is_given: bool
    folds: int = HOLDOUT
    diagnose: bool = False
    _once: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of_catalogue(
        cls, network: CatalogueNetwork, material: Material, options: Mapping[str, Any], folds: int = HOLDOUT
    ) -> "Design":
        objects, scale = recipes.own_objects(options), recipes.read_scale(options)
        loss = objects.get("loss", recipes.named_loss(options, objects))
        task, dataset = choose_task(options.get("task"), material.dataset, loss, None)
        if task.probabilities:
            raise InputError(
                f"The papers' networks return logits, but the loss {loss_name(loss)} takes probabilities. "
                "Give a loss object with from_logits=True."
            )
        feed = Feed.for_catalogue(dataset, scale)
        material = material if dataset is material.dataset else Material(dataset)
        return cls._settle(network, None, material, task, feed, options, objects, folds)

    @classmethod
    def of_model(
        cls, model: keras.Model, name: str, dataset: Dataset, options: Mapping[str, Any], folds: int = HOLDOUT
    ) -> "Design":
        objects, scale = recipes.own_objects(options), recipes.read_scale(options)
        feed = Feed.for_model(model, name, dataset)
        network = UserNetwork.of(model, feed.inputs(dataset), name, **{key: options.get(key) for key in MODEL_OPTIONS})
        seeded = network.build(network.original, 0, (), 0)
        loss = objects.get("loss", recipes.named_loss(options, objects)) or compiled_settings(seeded.model)["loss"]
        with blaming_input(f"{name} can't take this data"):
            forward = ForwardPass.on(seeded.model, feed, dataset)
            head = Head(name, forward.output_shape, forward.gives_probabilities, has_own_loss(seeded.model))
            task, dataset = choose_task(options.get("task"), dataset, loss, head)
            feed = feed.scaled_for_model(dataset, scale, forward.does_arithmetic)
        return cls._settle(network, (model, seeded), Material(dataset), task, feed, options, objects, folds)

    @classmethod
    def _settle(
        cls,
        network: Network,
        own: tuple[keras.Model, SeededModel] | None,
        material: Material,
        task: Task,
        feed: Feed,
        options: Mapping[str, Any],
        objects: Mapping[str, Any],
        folds: int,
    ) -> "Design":
        """`own` is the user's model with a copy of it as written, and None for one of the papers'."""
        dataset, model, wanted = material.dataset, own[1].model if own else None, Wanted.of(options.get("metric"))
        # Folds differ in size by an example, which mustn't change their length.
        length = recipes.read_length(options, material.split_sizes(folds, 0)[0])
        optimization = recipes.Optimization.of(options, objects, model, network.learning_rate, length["steps"])
        precision, precision_label = recipes.read_precision(options, model)
        loss = recipes.named_loss(options, objects)
        recipe = Recipe(
            task,
            judged_by_name("loss", task),
            feed,
            **length,
            learning_rate=optimization.rate,
            schedule_peak=optimization.rate if optimization.schedule else None,
            # Naming the default changes nothing, so it gives the same key.
            optimizer=None if optimization.name == "adam" and not (model and model.compiled) else optimization.name,
            adam_epsilon=None if own else _PAPERS_ADAM_EPSILON,
            loss=loss,
            precision=precision,
            class_weight=recipes.read_class_weight(options.get("class_weight"), task, dataset),
            output_scale=_output_scale(dataset) if task.name == "regression" and not own else None,
            labels={
                "optimizer": optimization.label,
                "schedule": type(optimization.schedule).__name__ if optimization.schedule else None,
                "precision": precision_label,
                "loss": _loss_label(objects.get("loss", loss), model, task),
            },
        )
        if own or objects or not (wanted.metric is None or wanted.ours):
            spec = RunSpec(network, dataset.fingerprint, network.original, recipe, 0, folds)
            sets_rate = bool({"optimizer", "learning_rate", "learning_rates"} & options.keys())
            training = splits_of(dataset, folds, 0)["train"]
            recipe, captured = rehearse(spec, own[1] if own else spec.build(), objects, wanted, training, sets_rate)
            if own:
                require_independence(own[0], captured)
        else:
            recipe = replace(recipe, judged=judged_by_name(wanted.ours or task.metric, task))
        design = cls(network, material, recipe, optimization.is_given, folds)
        design.planned(network.original, 0).size  # noqa: B018 - A network that doesn't fit the data fails here.
        return design

    def planned(
        self, activation: Activation, seed: int, rate: float | None = None, fold: int = 0, **labels: Any
    ) -> PlannedRun:
        recipe = self.recipe if rate is None else replace(self.recipe, learning_rate=rate)
        once = f"{self._once} {activation.label}" if self.calls_python(activation) else ""
        data = self.material.dataset.fingerprint
        spec = RunSpec(self.network, data, activation, recipe, seed, self.folds, fold, self.diagnose, once)
        return PlannedRun(spec, self.material, labels)

    def calls_python(self, activation: Activation) -> bool:
        return self.recipe.graph == CALLS_PYTHON or activation.identity is None

    def notes(self) -> list[str]:
        """What is done to the data and the model."""
        dataset, recipe = self.material.dataset, self.recipe
        training, validation = self.material.split_sizes(self.folds, 0)
        own_split = "the source's own split" if dataset.validation_size else "a tenth"
        how = f"one of {self.folds} folds" if self.folds > HOLDOUT else own_split
        sizes = f"{training:,} examples train, {validation:,} validate ({how}) and {dataset.test_size:,} test."
        task = (
            f"The task is {recipe.task}, with the loss {recipe.labels['loss']}, judged by {recipe.judged.scale.label}."
        )
        notes = [*dataset.notes, task, *([dataset.describe()] if dataset.classes else [])]
        notes += [f"{sizes} {recipe.feed.note}", *self.network.notes]
        if recipe.until_flat:
            notes.append(
                f"Each run trains until validation stops improving, for at most {recipe.steps:,} steps, and is scored "
                "at its best point on validation data."
            )
        return notes

    def details(self) -> dict[str, Any]:
        task, scale = self.recipe.task, self.recipe.judged.scale
        return {"classes": list(self.material.dataset.classes), "task": task.name, "metric": asdict(scale)}


def _output_scale(dataset: Dataset) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The papers' networks start with outputs of about 1, so they learn standardised targets."""
    y = training_sample(dataset, dataset.y)
    y = y.reshape(len(y), -1).astype(float)
    return tuple(np.where(y.std(0) > 0, y.std(0), 1).tolist()), tuple(y.mean(0).tolist())


def _loss_label(stated: Any, model: keras.Model | None, task: Task) -> str:
    loss = stated or (model and compiled_settings(model)["loss"])
    if loss:
        return loss_name(loss)
    return "of its own" if model and (has_own_loss(model) or task.name == "custom") else loss_name(task.loss())
