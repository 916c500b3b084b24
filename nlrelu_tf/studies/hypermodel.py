"""NLReLU's β as a hyperparameter for any keras-tuner tuner."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import keras
import keras_tuner

from nlrelu_tf.activations.catalogue import Activation
from nlrelu_tf.errors import positive_number, whole_number
from nlrelu_tf.models.seeding import SeededModel
from nlrelu_tf.models.user import UserNetwork
from nlrelu_tf.networks.catalogue import NETWORKS
from nlrelu_tf.networks.sources import resolve_network
from nlrelu_tf.studies.options import PAPER_BETAS, parse_betas


class NLReLUHyperModel(keras_tuner.HyperModel):
    """Builds a network with NLReLU at the tuner's `beta`, compiled with Adam, cross-entropy and `accuracy`.

    Every trial starts from the same weights. The models take integer labels from 0, and inputs as the network does:
    pixels in [0, 1] for the papers' networks.

    Args:
        network: Any form that `compare` takes.
        betas: Numbers, or `"first:last:step"`.
        input_shape, num_classes: For a catalogue network, as in `build_model`.
        learning_rate: Adam's; by default the network's usual one.
        seed: For the initial weights and dropout.
        **network_options: `positions`, `stem`, `hidden_layers` or `initializer`.
    """

    def __init__(
        self,
        network: Any = "mlp",
        betas: Any = PAPER_BETAS,
        input_shape: Sequence[int] | None = None,
        num_classes: int | None = None,
        learning_rate: float | None = None,
        seed: int = 0,
        **network_options: Any,
    ):
        super().__init__()
        self.network = resolve_network(network, **network_options)
        self.betas, self.seed = parse_betas(betas), whole_number("seed", seed, low=0)
        self.learning_rate = (
            self.network.learning_rate if learning_rate is None else positive_number("learning_rate", learning_rate)
        )
        if isinstance(self.network, UserNetwork):
            usual_shape, usual_classes = (
                tuple(size or 0 for size in self.network.input_shape),
                max(self.network.outputs, 2),
            )
        else:
            usual_shape, usual_classes = NETWORKS[self.network.name].input_shape, 10
        self.input_shape, self.num_classes = tuple(input_shape or usual_shape), num_classes or usual_classes

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        activation = Activation("nlrelu", hp.Choice("beta", self.betas))
        assemble = partial(self.network.assemble, activation, self.input_shape, self.num_classes)
        model = SeededModel(assemble, self.seed, self.network.is_studied).model
        self.network.restore_kept(model)
        from_logits = not self.network.outputs_probabilities
        if model.outputs[0].shape[1:] in ((), (1,)):
            loss = keras.losses.BinaryCrossentropy(from_logits)
            accuracy = keras.metrics.BinaryAccuracy("accuracy", threshold=0.0 if from_logits else 0.5)
        else:
            loss, accuracy = keras.losses.SparseCategoricalCrossentropy(from_logits), "accuracy"
        model.compile(keras.optimizers.Adam(self.learning_rate), loss, metrics=[accuracy])
        return model
