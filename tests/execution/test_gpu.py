"""For a machine with a GPU: `pytest -m gpu`. No real GPU has run these yet."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import nlrelu_tf as nl
from nlrelu_tf.execution import progress
from nlrelu_tf.machine import processor_name

GPUS = tf.config.list_physical_devices("GPU")
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not GPUS, reason="TensorFlow finds no GPU")]
LOSSES = ["train_loss", "val_loss", "test_loss"]


def cnn(dropout=0.0):
    layers = [keras.layers.Conv2D(8, 3), keras.layers.ReLU(), keras.layers.MaxPooling2D(), keras.layers.Flatten()]
    model = keras.Sequential([keras.Input((8, 8, 1)), *layers, keras.layers.Dropout(dropout), keras.layers.Dense(3)])
    model.compile(keras.optimizers.SGD(0.05, momentum=0.9), keras.losses.SparseCategoricalCrossentropy(True))
    return model


def test_a_run_ends_where_fit_does(blobs):
    # With the whole split in each batch, the order of examples doesn't matter.
    model, (training, _) = cnn(), blobs.partition(1, 0)
    run = nl.train(model, blobs, "relu", epochs=20, batch_size=len(training), weights="keep").runs.iloc[0]
    model.fit(blobs.x[training], blobs.y[training], batch_size=len(training), epochs=20, verbose=0)
    assert run["test_loss"] == pytest.approx(model.evaluate(blobs.x_test, blobs.y_test, verbose=0), rel=1e-2)


def test_runs_that_share_a_gpu_and_resume_repeat_exactly(blobs, tmp_path, monkeypatch):
    def interrupt(*_):
        if list(tmp_path.glob("resumed/checkpoints/*.npz")):
            raise KeyboardInterrupt

    options = {"network": cnn(0.3), "dataset": blobs, "seeds": 2, "steps": 5000, "batch_size": 10}
    alone = nl.compare(**options, out="alone", workers=1).runs
    monkeypatch.setenv("NLRELU_CHECKPOINT_SECONDS", "0.05")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(progress.Reporter, "update", interrupt)
        nl.compare(**options, out="resumed")
    assert nl.compare(**options, out="resumed").runs[LOSSES].equals(alone[LOSSES])
    assert alone["deterministic"].all() and alone["tf32"].notna().all()


def test_the_cpu_can_be_chosen(blobs):
    run = nl.train(cnn(), blobs, steps=5, device="cpu").runs.iloc[0]
    assert run["machine"].endswith(processor_name())


@pytest.mark.skipif(len(GPUS) < 2, reason="needs two GPUs")
def test_two_gpus_match_one(blobs):
    model = cnn()
    one, two = (nl.train(model, blobs, steps=20, out=str(each), strategy=each).runs for each in (None, "mirrored"))
    assert two["replicas"][0] == len(GPUS)
    np.testing.assert_allclose(two[LOSSES], one[LOSSES], rtol=1e-2)
