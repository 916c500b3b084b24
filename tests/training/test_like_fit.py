"""A run ends where the model's own `fit` does, from the same weights and batches."""

import threading
import time
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import psutil
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers, losses, metrics, optimizers

import nlrelu_tf as nl
from nlrelu_tf.training.batches import Batches
from nlrelu_tf.training.loop import train_run
from nlrelu_tf.training.trainer import Trainer

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(125, 6)).astype("float32")
IMAGES = RANDOM.random((125, 6, 6, 1), "float32")
TOKENS = RANDOM.integers(0, 20, (125, 5))
CLASSES, AMOUNTS = X[:, :3].argmax(1), 3 * X[:, 0] + X[:, 1] ** 2
LOGITS = losses.SparseCategoricalCrossentropy(from_logits=True)


def compiled(steps, optimizer, loss, shape=(6,), **settings):
    model = keras.Sequential([keras.Input(shape), *steps])
    model.compile(optimizer, loss, **settings)
    return model


def dense(act, *head):
    return [layers.Dense(8, act), *head]


def adamw_with_a_schedule(act):
    schedule = optimizers.schedules.CosineDecay(0.0, 5, warmup_target=0.03, warmup_steps=2)
    optimizer = optimizers.AdamW(schedule, weight_decay=0.5, global_clipnorm=0.3)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return compiled(dense(act, layers.Dense(3)), optimizer, LOGITS, metrics=["accuracy"]), X, CLASSES


def label_smoothing(act):
    loss, optimizer = losses.CategoricalCrossentropy(label_smoothing=0.2), optimizers.SGD(0.1, 0.9, use_ema=True)
    top2 = metrics.TopKCategoricalAccuracy(2)
    return compiled(dense(act, layers.Dense(3, "softmax")), optimizer, loss, metrics=[top2]), X, np.eye(3)[CLASSES]


def focal_loss_with_class_weights(act):
    model = compiled(dense(act, layers.Dense(1, "sigmoid")), "rmsprop", "binary_focal_crossentropy", metrics=["auc"])
    return model, X, (X[:, 0] > 0.7).astype(int), {"class_weight": {0: 1, 1: 4}}


def several_labels(act):
    model = compiled(dense(act, layers.Dense(3, "sigmoid")), optimizers.Adagrad(0.1), "binary_crossentropy")
    return model, X, (X[:, :3] > 0).astype("float32")


def weighted_regression(act):
    steps = [layers.Dense(8, act, kernel_regularizer="l2", kernel_constraint="max_norm"), layers.Dense(1)]
    model = compiled(steps, optimizers.SGD(0.05, clipnorm=0.5), "huber", weighted_metrics=["mae"])
    return model, X, AMOUNTS, {"sample_weight": 1 + (X[:, 2] > 0).astype("float32")}


def autoencoder(act):
    return compiled(dense(act, layers.Dense(6)), optimizers.Adam(0.01), "mse"), X, X


def segmentation(act):
    front = [layers.Conv2D(8, 3, padding="same", use_bias=False), layers.BatchNormalization(), layers.Activation(act)]
    iou = metrics.MeanIoU(3, sparse_y_pred=False)
    model = compiled([*front, layers.Conv2D(3, 1)], optimizers.SGD(0.1), LOGITS, (6, 6, 1), metrics=[iou])
    return model, IMAGES, (3 * IMAGES[..., 0]).astype(int)


def several_inputs_and_outputs(act):
    inputs = {"numbers": keras.Input((6,)), "words": keras.Input((5,), dtype="int32")}
    words = layers.GlobalAveragePooling1D()(layers.Embedding(20, 4, mask_zero=True)(inputs["words"]))
    hidden = layers.Dense(8, act)(layers.Concatenate()([inputs["numbers"], words]))
    model = keras.Model(
        inputs, {name: layers.Dense(width, name=name)(hidden) for name, width in (("kind", 3), ("size", 1))}
    )
    model.compile(
        optimizers.SGD(0.1), {"kind": LOGITS, "size": "mae"}, {"kind": 1.0, "size": 0.3}, {"kind": ["accuracy"]}
    )
    return model, {"numbers": X, "words": TOKENS}, {"kind": CLASSES, "size": AMOUNTS}


class Adversarial(keras.Model):
    def train_step(self, data):
        def gradients():
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(losses.sparse_categorical_crossentropy(data[1], self(data[0]), True))
            return loss, tape.gradient(loss, self.trainable_weights)

        with tf.GradientTape() as tape:
            tape.watch(data[0])
            loss = tf.reduce_sum(losses.sparse_categorical_crossentropy(data[1], self(data[0]), True))
        data = data[0] + 0.1 * tf.sign(tape.gradient(loss, data[0])), data[1]
        loss, slopes = gradients()
        self.optimizer.apply(slopes, self.trainable_weights)
        return {"loss": loss}


def own_train_step(act):
    inputs = keras.Input((6,))
    model = Adversarial(inputs, layers.Dense(3)(layers.Dense(8, act)(inputs)))
    model.compile(optimizers.SGD(0.1), LOGITS)
    return model, X, CLASSES


class Reconstructing(keras.Model):
    """A subclass whose loss needs no targets."""

    def __init__(self, act):
        super().__init__()
        self.encode, self.decode = layers.Dense(4, act), layers.Dense(6)

    def call(self, x):
        return self.decode(self.encode(x))

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return keras.ops.mean(keras.ops.abs(y_pred - x))


def no_targets(act):
    model = Reconstructing(act)
    model(X[:1])
    model.compile(optimizers.SGD(0.1))
    return model, X, None


def spectral_normalization(act):
    steps = [layers.SpectralNormalization(layers.Dense(8, act)), layers.Dense(3)]
    return compiled(steps, optimizers.Adam(0.01), LOGITS), X, CLASSES


def mixed_precision(act):
    keras.config.set_dtype_policy("mixed_float16")
    try:
        return compiled(dense(act, layers.Dense(3, dtype="float32")), optimizers.SGD(0.1), LOGITS), X, CLASSES
    finally:
        keras.config.set_dtype_policy("float32")


def flip(x):
    return x[:, ::-1]


def augmented_recurrent(act):
    steps = [layers.Reshape((6, 6)), layers.SimpleRNN(4), *dense(act, layers.Dense(3))]
    return compiled(steps, optimizers.Adam(0.01), LOGITS, (6, 6, 1)), IMAGES, CLASSES, {"augment": flip}


CASES = [
    *(adamw_with_a_schedule, label_smoothing, focal_loss_with_class_weights, several_labels, weighted_regression),
    *(autoencoder, segmentation, several_inputs_and_outputs, own_train_step, no_targets, spectral_normalization),
    *(mixed_precision, augmented_recurrent),
]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)


def rows(nest, indices):
    return keras.tree.map_structure(lambda array: None if array is None else array[indices], nest)


def prepared(case):
    """The model, its data as 90 examples to train on, 10 to validate and 25 to test, and its options."""
    model, x, y, options = (*case("relu"), {})[:4]
    parts = [slice(0, 90), slice(100, None), slice(90, 100)]
    (x, x_test, x_val), (y, y_test, y_val) = ([rows(nest, part) for part in parts] for nest in (x, y))
    weights = {"sample_weight": rows(options.pop("sample_weight", None), parts[0])}
    return model, nl.Dataset.from_arrays(x, y, x_test, y_test, x_val=x_val, y_val=y_val, **weights), options


def tolerance(case):
    return 3e-3 if case is mixed_precision else 3e-5


def assert_ends_like_fit(case, plan):
    model, dataset, options = prepared(case)
    spec, dataset = plan(model, dataset, **options)
    trainer = Trainer(spec, dataset)
    twin, x, y, given = (*case(nl.NLReLU(0.8)), {})[:4]
    twin.set_weights(trainer.learner.model.get_weights())
    first = twin.get_weights()
    result = train_run(trainer, spec)

    order = [Batches(np.arange(90), 32, spec.seed).starting_at(step)[0] for step in range(7)]
    assert {len(row) for row in order} == {32, 26}

    def batches():
        for row in order:
            batch = given.get("augment", lambda x: x)(rows(x, row)), rows(y, row), rows(given.get("sample_weight"), row)
            yield tuple(part for part in batch if part is not None)

    signature = keras.tree.map_structure(lambda x: tf.TensorSpec([None, *x.shape[1:]], x.dtype), next(batches()))
    stream = tf.data.Dataset.from_generator(batches, output_signature=signature)
    twin.fit(stream, steps_per_epoch=7, class_weight=given.get("class_weight"), verbose=0, shuffle=False)
    assert not np.allclose(first[0], twin.get_weights()[0], atol=1e-4)
    for ours, theirs in zip(trainer.learner.model.get_weights(), twin.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance(case))
    logs = twin.evaluate(rows(x, slice(100, None)), rows(y, slice(100, None)), verbose=0, return_dict=True)
    for name, value in logs.items():
        ours = result.values.get(f"test_{name}", result.values.get(f"test_{name.rpartition('_')[0]}"))
        assert ours == pytest.approx(value, rel=30 * tolerance(case)), name
    judged = result.values[f"test_{spec.recipe.judged.scale.name}"]
    assert (len(result.examples["test"]), result.examples["test"].mean()) == (25, pytest.approx(judged, rel=1e-4))
    return trainer, spec, result


def outcome(result):
    scores = {name: value for name, value in result.values.items() if not name.endswith("seconds")}
    return scores, result.curve, {name: values.tolist() for name, values in result.examples.items()}


@each_case
def test_a_run_ends_where_fit_does_even_if_it_is_interrupted(case, plan, tmp_path):
    trainer, spec, expected = assert_ends_like_fit(case, plan)
    for limit in (4, 8.1):  # In training, and in the evaluation of the test split.
        checkpoint, seen = tmp_path / f"{limit}.npz", []
        with pytest.raises(ZeroDivisionError):
            train_run(trainer, spec, checkpoint, lambda steps: 1 / (steps <= limit), checkpoint_seconds=0)  # noqa: B023
        trainer.start(replace(spec, seed=2))
        assert outcome(train_run(trainer, spec, checkpoint, seen.append)) == outcome(expected)
        assert seen[0] > limit


@pytest.mark.slow
@each_case
def test_two_devices_match_one(case, plan, two_devices):
    model, dataset, options = prepared(case)
    spec, dataset = plan(model, dataset, batch_size=33, **options)
    one, two = Trainer(spec, dataset), Trainer(spec, dataset, two_devices)
    alone, mirrored = (train_run(trainer, spec) for trainer in (one, two))
    for weight, copies in zip(one.learner.model.weights, two.learner.model.weights, strict=True):
        for copy in two_devices.experimental_local_results(copies.value):
            np.testing.assert_allclose(copy, weight, atol=tolerance(case))
    for name in alone.curve:
        assert mirrored.curve[name] == pytest.approx(alone.curve[name], abs=30 * tolerance(case)), name
    np.testing.assert_allclose(mirrored.examples["test"], alone.examples["test"], atol=100 * tolerance(case))


@pytest.mark.slow
@pytest.mark.usefixtures("no_report")
@each_case
def test_a_killed_worker_resumes_to_the_same_numbers(case, monkeypatch):
    monkeypatch.setenv("NLRELU_CHECKPOINT_SECONDS", "0")
    model, dataset, options = prepared(case)
    options |= {"steps": 300, "batch_size": 32, "verbose": False}
    expected, killed = nl.train(model, dataset, out="whole", **options), []

    def kill_the_writer():
        deadline = time.monotonic() + 60
        while not killed and time.monotonic() < deadline:
            if list(Path("killed").glob("checkpoints/*.npz")):
                writers = [int(path.suffixes[-2][1:]) for path in Path("killed").glob("checkpoints/*.partial")]
                killed.extend(writers[:1])
        for worker in killed:
            psutil.Process(worker).kill()

    killer = threading.Thread(target=kill_the_writer)
    killer.start()
    study = nl.train(model, dataset, out="killed", **options)
    killer.join()
    scores = [name for name in study.runs if name.startswith(("train_", "val_", "test_"))]
    assert killed
    assert study.runs[scores].equals(expected.runs[scores])
    assert study.curves.equals(expected.curves)


BLOCKS = {
    "convolution": lambda act: layers.Conv2D(8, 3, padding="same", activation=act),
    "strided": lambda act: layers.Conv2D(8, 2, 2, "same", activation=act, kernel_regularizer="l2"),
    "separable": lambda act: layers.SeparableConv2D(4, 3, padding="same", activation=act),
    "pool": lambda act: layers.MaxPooling2D(padding="same"),
    "average": lambda act: layers.AveragePooling2D(2, padding="same"),
    "batch norm": lambda act: layers.BatchNormalization(),
    "layer norm": lambda act: layers.LayerNormalization(),
    "dense": lambda act: layers.Dense(8, act, activity_regularizer="l2"),
}


@settings(max_examples=6)
@given(st.lists(st.sampled_from(list(BLOCKS)), min_size=2, max_size=4), st.sampled_from([0.0, 0.9]))
def test_random_stacks_end_where_fit_does(plan, names, momentum):
    def case(act):
        steps = [BLOCKS[name](act) for name in ["convolution", *names]] + [layers.Flatten(), layers.Dense(3)]
        return compiled(steps, optimizers.SGD(0.02, momentum), LOGITS, (6, 6, 1)), IMAGES, CLASSES

    keras.utils.set_random_seed(0)
    assert_ends_like_fit(case, plan)
