"""NLReLU's β as a hyperparameter for any keras-tuner tuner."""

from collections.abc import Sequence
from typing import Any

import keras
import keras_tuner
import tensorflow as tf

from nlrelu_tf.activations.catalogue import Activation
from nlrelu_tf.errors import InputError, one_of, positive_number, whole_number
from nlrelu_tf.models.inspection import model_inputs
from nlrelu_tf.models.loading import load_model, name_of
from nlrelu_tf.models.user import UserNetwork
from nlrelu_tf.networks.catalogue import NETWORKS, CatalogueNetwork, is_catalogue_name
from nlrelu_tf.networks.sources import Network
from nlrelu_tf.studies.options import PAPER_BETAS
from nlrelu_tf.studies.parsing import parse_betas
from nlrelu_tf.tasks.task import TASKS, Task
from nlrelu_tf.training.compiling import compiled_settings, has_own_loss
from nlrelu_tf.training.forward import ForwardPass

_ASSUMED_SIZE = 32


class NLReLUHyperModel(keras_tuner.HyperModel):
    """Builds a network with NLReLU at the tuner's `beta`. Every trial starts from the same weights.

    A compiled model stays as it was compiled. Any other gets Adam, and its task's loss with `accuracy` or `rmse`.
    The models take class numbers from 0, and inputs as the network does: pixels in [0, 1] for the papers' networks.

    Args:
        network: Any form that `compare` takes.
        betas: Numbers, or `"first:last:step"`.
        input_shape: That of one example, for a catalogue network or a subclassed model.
        num_classes: A catalogue network's outputs: 10 by default, or 1 for regression.
        learning_rate: By default the compiled one, or else the network's usual one.
        seed: For the initial weights and dropout.
        task: `classification` (the default), `multilabel` or `regression`, for a network without a loss.
        **network_options: `positions`, `stem`, `hidden_layers` or `initializer` for a catalogue network, and
            `replace`, `where` or `weights` for your own.
    """

    def __init__(
        self,
        network: Any = "mlp",
        betas: Any = PAPER_BETAS,
        input_shape: Sequence[int] | None = None,
        num_classes: int | None = None,
        learning_rate: float | None = None,
        seed: int = 0,
        task: str = "classification",
        **network_options: Any,
    ):
        super().__init__()
        self.betas, self.seed = parse_betas(betas), whole_number("seed", seed, low=0)
        self.task = one_of("task", task, TASKS)
        self.learning_rate = None if learning_rate is None else positive_number("learning_rate", learning_rate)
        self.num_classes = num_classes or (1 if self.task == "regression" else 10)
        self.network: Network
        if is_catalogue_name(network):
            self.network = CatalogueNetwork.parse(network, **network_options)
            self.input_shape = tuple(input_shape or NETWORKS[self.network.name].input_shape)
            self._inputs = keras.KerasTensor((None, *self.input_shape))
            return
        model, self.input_shape = load_model(network), tuple(input_shape or ())
        self._inputs = model_inputs(model)
        if self._inputs is None and not input_shape:
            raise InputError(f"{name_of(network)} doesn't say what it takes. Give input_shape.")
        self._inputs = keras.KerasTensor((None, *self.input_shape)) if self._inputs is None else self._inputs
        self.network = UserNetwork.of(model, self._inputs, name_of(network), **network_options)

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        activation = Activation.parse("nlrelu", hp.Choice("beta", self.betas))
        model = self.network.build(activation, self.seed, self.input_shape, self.num_classes).model
        settings = compiled_settings(model)
        optimizer = model.optimizer if model.compiled else keras.optimizers.Adam(self.network.learning_rate)
        if self.learning_rate is not None:
            optimizer = type(optimizer).from_config({**optimizer.get_config(), "learning_rate": self.learning_rate})
        if settings["loss"] is None and not has_own_loss(model):
            task = self._task_of(model)
            settings |= {"loss": task.loss(), "metrics": settings["metrics"] or task.keras_metrics()}
        elif model.compiled and self.learning_rate is None:
            return model
        keras.Model.compile(model, optimizer, **settings)
        return model

    def _task_of(self, model: keras.Model) -> Task:
        blank = keras.tree.map_structure(
            lambda x: tf.ones([2, *(size or _ASSUMED_SIZE for size in x.shape[1:])], x.dtype), self._inputs
        )
        forward = ForwardPass(model, blank)
        if forward.output_shape is None:
            raise InputError(f"{self.network.name} has several outputs, so compile it with its losses.")
        is_own_classifier = self.task != "regression" and isinstance(self.network, UserNetwork)
        width = forward.output_shape[-1] if forward.output_shape else 1
        return Task(self.task, width, probabilities=is_own_classifier and forward.gives_probabilities())
