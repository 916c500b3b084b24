import os
import time
from pathlib import Path

import keras
import psutil
import pytest

import nlrelu_tf as nl
from nlrelu_tf.execution import kept


@pytest.fixture(autouse=True)
def _own_cache_and_no_workers_left(tmp_path, monkeypatch, no_report):
    monkeypatch.setenv("NLRELU_CACHE", str(tmp_path / "the cache"))
    yield
    kept.end_workers()


class Traces:
    """Small studies whose model notes each worker that traces it, and may then misbehave."""

    def __init__(self, dataset):
        self._dataset, self._file, self._count = dataset, Path("traces").absolute(), 0
        self._file.touch()

    def model(self, in_worker=lambda: None):
        caller, path = os.getpid(), str(self._file)

        class Probe(keras.layers.Layer):
            def call(self, x):
                if os.getpid() != caller:
                    with Path(path).open("a") as file:
                        print(os.getpid(), file=file)
                    in_worker()
                return x

            def compute_output_shape(self, shape):
                return shape

        layers = [keras.layers.Dense(8), keras.layers.ReLU(), keras.layers.Dropout(0.2), Probe(), keras.layers.Dense(3)]
        return keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Flatten(), *layers])

    def study(self, model, **options):
        self._count += 1
        options = {"seeds": 1, "steps": 4, "learning_rate": 0.01, "out": f"study{self._count}", **options}
        return nl.compare(model, self._dataset, ["relu"], **options)

    @property
    def lines(self):
        return self._file.read_text().split()

    @property
    def workers(self):
        return [int(number) for number in dict.fromkeys(self.lines)]


@pytest.fixture
def traces(blobs):
    return Traces(blobs)


@pytest.fixture
def wait_for():
    def wait_for(condition, seconds=180):
        deadline = time.monotonic() + seconds
        while not (found := condition()):
            assert time.monotonic() < deadline, "timed out"
            time.sleep(0.02)
        return found

    return wait_for


@pytest.fixture
def assert_all_end(wait_for):
    def has_ended(number):
        try:
            return psutil.Process(number).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return lambda numbers: wait_for(lambda: all(map(has_ended, numbers)), seconds=30)
