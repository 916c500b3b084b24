from dataclasses import replace

import pytest
import tensorflow as tf

from nlrelu_tf.studies.options import TrainingOptions, stated
from nlrelu_tf.studies.setup import Setup
from nlrelu_tf.training.strategies import reusable


@pytest.fixture(scope="session")
def plan():
    """Makes a spec and its data as a study would."""

    def plan(network, dataset, activation="nlrelu:0.8", seed=1, **options):
        length = {} if "epochs" in options else {"steps": 7}
        setup = Setup("train", network, dataset, stated({**length, "batch_size": 32, **options}, TrainingOptions))
        run = setup.design.planned(setup.activation(activation), seed)
        return run.spec, run.material.dataset

    return plan


@pytest.fixture(scope="session")
def changed():
    return lambda spec, **recipe: replace(spec, recipe=replace(spec.recipe, **recipe))


@pytest.fixture(scope="session")
def two_devices():
    return reusable(tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))
