"""A stored result comes back only for the very same computation."""

import subprocess
import sys
from pathlib import Path

import keras
import pytest

from nlrelu_tf.studies.setup import Setup

SOURCE = """
import dataclasses
import keras, numpy as np, pandas as pd
from keras import layers, ops

@dataclasses.dataclass
class Config:
    gain: float

CONFIG = Config(gain=1.5)
PENALTY = keras.regularizers.L2(0.01)
SERIES = pd.Series([1.0, 2.0, 3.0])
REPEATS = range(2)

def scale(x, config):
    return x * config.gain

@ops.custom_gradient
def damped(x):
    return x, lambda upstream: 0.5 * upstream

class Own(layers.Layer):
    def __init__(self):
        super().__init__(name="layer_own")
        self.config, self.offset = Config(gain=2.5), 0.0

    def call(self, x):
        for _ in REPEATS:
            x = scale(x, CONFIG)
        self.add_loss(PENALTY(x))
        return damped(scale(x, self.config) * SERIES.to_numpy("float32") + self.offset)

class Net(keras.Sequential):
    def train_step(self, data):
        return super().train_step((data[0], data[1]))

def build():
    own, frozen = Own(), layers.Dense(3, trainable=False, name="layer_frozen")
    hidden = layers.Dense(4, "relu", kernel_initializer=keras.initializers.RandomNormal(0, 0.05), name="layer_hidden")
    model = Net([
        keras.Input((8, 8, 1)), layers.Flatten(), hidden, layers.Dropout(0.25, name="layer_dropout"), frozen, own,
        layers.Lambda(lambda x: x / 7), layers.Dense(3, "gelu", name="layer_last"), layers.Dense(3),
    ])
    optimizer = keras.optimizers.SGD(0.01, weight_decay=0.1)
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model
"""
BEFORE_COMPILING = "    model.compile("
CHANGES = {
    "a width": ("Dense(4,", "Dense(5,"),
    "a dropout rate": ("Dropout(0.25", "Dropout(0.3"),
    "the activation as written": ('"gelu"', '"elu"'),
    "a lambda's constant": ("x / 7", "x / 8"),
    "a helper's code": ("x * config.gain", "x / config.gain"),
    "a global dataclass": ("gain=1.5", "gain=1.6"),
    "self.config": ("gain=2.5", "gain=2.6"),
    "a pandas Series": ("2.0, 3.0]", "2.0, 4.0]"),
    "a range": ("range(2)", "range(3)"),
    "a global regulariser": ("L2(0.01)", "L2(0.02)"),
    "a custom gradient": ("0.5 * upstream", "0.4 * upstream"),
    "the train_step": ("(data[0],", "(2 * data[0],"),
    "an initialiser": ("(0, 0.05)", "(0, 0.06)"),
    "a constraint": ('name="layer_hidden"', 'name="layer_hidden", bias_constraint="non_neg"'),
    "a dtype policy": ('name="layer_hidden"', 'name="layer_hidden", dtype="mixed_bfloat16"'),
    "the loss": ("from_logits=True", 'from_logits=True, reduction="sum"'),
    "the learning rate": ("SGD(0.01", "SGD(0.02"),
    "a schedule": ("SGD(0.01", "SGD(keras.optimizers.schedules.CosineDecay(0.01, 9)"),
    "clipping": ("weight_decay=0.1", "weight_decay=0.1, clipnorm=1.0"),
    "an attribute set later": (BEFORE_COMPILING, "    own.offset = 1.0\n" + BEFORE_COMPILING),
    "a frozen weight's value": (BEFORE_COMPILING, "    frozen.bias.assign([0, 0, 1])\n" + BEFORE_COMPILING),
    "freezing one variable": (BEFORE_COMPILING, "    hidden.bias.trainable = False\n" + BEFORE_COMPILING),
    "an exclusion from weight decay": (
        BEFORE_COMPILING,
        "    optimizer.exclude_from_weight_decay([hidden.bias])\n" + BEFORE_COMPILING,
    ),
}


def key_of(network, data, **options):
    setup = Setup("train", network, data, {"steps": 7, **options})
    return setup.design.planned(setup.activation("nlrelu"), 0).spec.key


def written(folder, source=SOURCE):
    Path(folder, "net.py").write_text(source)
    return f"{Path(folder, 'net.py')}:build"


@pytest.fixture(scope="module")
def unchanged(tmp_path_factory, blobs):
    return key_of(written(tmp_path_factory.mktemp("first")), blobs)


QUICK = ("a global dataclass", "self.config", "a pandas Series", "a range", "a global regulariser", "an initialiser")


@pytest.mark.parametrize(
    "change", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in CHANGES]
)
def test_each_change_to_the_model_changes_the_key(change, unchanged, blobs):
    assert SOURCE.count(CHANGES[change][0]) == 1
    assert key_of(written(".", SOURCE.replace(*CHANGES[change])), blobs) != unchanged


@pytest.mark.parametrize("options", [{"where": "layer_last"}, {"replace": "relu"}])
def test_the_sites_are_in_the_key(options, unchanged, blobs):
    assert key_of(written("."), blobs, **options) != unchanged


def test_names_and_the_files_place_are_not(unchanged, blobs):
    renamed = SOURCE.replace("layer_", "other name_").replace("Own", "Mine").replace("own", "mine")
    assert key_of(written(".", renamed), blobs) == unchanged


def test_a_saved_model_has_one_key_wherever_its_file_is(blobs):
    hidden = [keras.layers.Flatten(), keras.layers.Dense(4, "gelu"), keras.layers.Dense(3)]
    keras.Sequential([keras.Input((8, 8, 1)), *hidden]).save("first.keras")
    before = key_of("first.keras", blobs)
    assert key_of(str(Path("first.keras").rename("second.keras")), blobs) == before


def test_a_model_that_calls_python_is_never_reused(blobs):
    source = "import tensorflow as tf\n" + SOURCE.replace(
        "x / 7", "x / tf.reshape(tf.numpy_function(lambda: np.float32(7), [], tf.float32), [])"
    )
    assert key_of(written(".", source), blobs) != key_of(written(".", source), blobs)


@pytest.mark.slow
def test_a_new_process_gives_the_same_key(digits):
    recurrent = SOURCE.replace("layers.Flatten()", "layers.Reshape((8, 8)), layers.GRU(4)")
    reference = written(".", recurrent.replace("Dense(3),", "Dense(10),").replace("SGD", "Adam"))
    script = (
        "from nlrelu_tf.studies.setup import Setup\n"
        f"setup = Setup('train', {reference!r}, 'digits', dict(steps=7))\n"
        "print(setup.design.planned(setup.activation('nlrelu'), 0).spec.key)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.split()[-1] == key_of(reference, digits)
