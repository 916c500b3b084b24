import subprocess
import sys

import keras
import pytest

import nlrelu_tf as nl

LOAD = """
import keras
keras.saving.load_model("model.keras")
names = {name.removeprefix("nlrelu_tf>") for name in keras.saving.get_custom_objects()}
assert names >= {"nlrelu", "NLReLU", "ChannelPReLU", "LocalResponseNormalization"}, names
"""


@pytest.fixture
def saved_model():
    keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, nl.nlrelu), nl.NLReLU(0.7)]).save("model.keras")


def test_importing_the_package_imports_no_framework_yet_a_saved_model_loads(saved_model):
    script = "import sys, nlrelu_tf; assert not {'keras', 'tensorflow', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script + LOAD], check=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "imports",
    ["nlrelu_tf, tensorflow", "nlrelu_tf.activations.layer", "nlrelu_tf.networks.response_normalization"],
)
def test_the_layers_register_whatever_first_imports_keras(imports, saved_model):
    subprocess.run([sys.executable, "-c", f"import {imports}" + LOAD], check=True)


def test_every_export_loads_and_no_other():
    assert all(getattr(nl, name).__name__ == name for name in nl.__all__ if name != "__version__")
    assert not hasattr(nl, "tune")
