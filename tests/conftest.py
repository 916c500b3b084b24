import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import hypothesis
import keras
import numpy as np
import pytest
import tensorflow as tf

import nlrelu_tf as nl

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _with_a_cache_of_its_own(tmp_path_factory):
    os.environ["NLRELU_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keras.utils.set_random_seed(0)


@pytest.fixture(scope="session")
def digits():
    return nl.load_dataset("digits")


@pytest.fixture(scope="session")
def blobs():
    """Three classes of 8×8 images that are easy to tell apart: 100 to train on, and 30 to test."""
    generator = np.random.default_rng(0)
    y = np.arange(130) % 3
    x = np.clip(generator.random((3, 8, 8, 1))[y] + generator.normal(0, 0.3, (130, 8, 8, 1)), 0, 1)
    return nl.Dataset.from_arrays(x[:100], y[:100], x[100:], y[100:], name="blobs")


@pytest.fixture
def here():
    """Options that train in this process, which saves starting TensorFlow again."""
    with ThreadPoolExecutor(1) as executor:
        yield {"executor": executor, "verbose": False}


@pytest.fixture
def no_report(monkeypatch):
    """Skips drawing, for tests that don't look at the report."""
    monkeypatch.setattr(nl.Study, "report", lambda study: None)


@pytest.fixture
def real_data():
    if "NLRELU_TEST_DATA" not in os.environ:
        pytest.skip("NLRELU_TEST_DATA doesn't name a folder with mnist/ and cifar10-jpeg.tar.xz")
    return Path(os.environ["NLRELU_TEST_DATA"])
