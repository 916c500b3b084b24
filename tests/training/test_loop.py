from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import nlrelu_tf as nl
from nlrelu_tf.activations.catalogue import Activation
from nlrelu_tf.networks.sources import resolve_network
from nlrelu_tf.training.checkpoints import load_arrays, save_arrays
from nlrelu_tf.training.feed import Feed
from nlrelu_tf.training.loop import Batches, steps_saved, train_run
from nlrelu_tf.training.spec import METRICS, RunSpec
from nlrelu_tf.training.trainer import Trainer


def small_cnn(*middle, head=None, convolution=layers.Conv2D):
    front = [convolution(8, 3, use_bias=False), layers.BatchNormalization(), layers.ReLU(), layers.MaxPooling2D()]
    return keras.Sequential([keras.Input((8, 8, 1)), *front, layers.Flatten(), *middle, *(head or [layers.Dense(3)])])


def spec_for(network, dataset, **changes):
    spec = RunSpec(resolve_network(network), dataset.fingerprint, Activation("nlrelu", 0.8), 1, 7, 32, 0.01)
    return replace(spec, **changes)


def assert_matches_fit(spec, dataset, optimizer, loss):
    trainer = Trainer(spec, dataset)
    twin = keras.models.clone_model(trainer.model)
    twin.set_weights(trainer.model.get_weights())
    result = train_run(trainer, spec)

    training = dataset.partition()[0]
    batches = Batches(training, spec.batch_size, spec.seed)
    rows = [rows[row] for rows, row in map(batches.at, range(spec.steps))]
    assert {len(row) for row in rows} == {32, 26}
    twin.compile(optimizer, loss)
    twin.fit(((dataset.x[row], dataset.y[row]) for row in rows), steps_per_epoch=spec.steps, verbose=0, shuffle=False)
    for ours, theirs in zip(trainer.model.get_weights(), twin.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=3e-5)
    assert result.values["test_loss"] == pytest.approx(
        twin.evaluate(dataset.x_test, dataset.y_test, verbose=0), rel=1e-3
    )
    return trainer


FROM_LOGITS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


@pytest.mark.parametrize(
    ("name", "optimizer"),
    [
        ("sgd", lambda: keras.optimizers.SGD(0.01)),
        ("momentum", lambda: keras.optimizers.SGD(0.01, momentum=0.9)),
        ("rmsprop", lambda: keras.optimizers.RMSprop(0.01)),
    ],
)
def test_an_mlp_matches_keras_fit(blobs, name, optimizer):
    wide = keras.Sequential(
        [keras.Input((8, 8, 1)), layers.Flatten(), layers.Dense(20, activation="relu"), layers.Dense(3)]
    )
    assert assert_matches_fit(spec_for(wide, blobs, optimizer=name), blobs, optimizer(), FROM_LOGITS).fused


@pytest.mark.parametrize(("convolution", "fused"), [(layers.Conv2D, True), (layers.SeparableConv2D, False)])
def test_a_cnn_with_regularisers_and_constraints_matches_keras_fit(blobs, convolution, fused):
    penalised = layers.Dense(
        6, "relu", kernel_regularizer="l2", activity_regularizer="l1", kernel_constraint=keras.constraints.MaxNorm(0.5)
    )
    model = small_cnn(penalised, head=[layers.Dense(3, "softmax")], convolution=convolution)
    adam = keras.optimizers.Adam(0.01, epsilon=1e-8)
    assert assert_matches_fit(spec_for(model, blobs), blobs, adam, "sparse_categorical_crossentropy").fused == fused


@pytest.mark.parametrize("head", ["sigmoid", None])
def test_one_output_unit_matches_binary_crossentropy(blobs, head):
    binary = nl.Dataset.from_arrays(blobs.x, np.arange(100) % 2, blobs.x_test, blobs.y_test == 1)
    model = keras.Sequential([keras.Input((8, 8, 1)), layers.Flatten(), layers.Dense(4, "relu"), layers.Dense(1, head)])
    loss = keras.losses.BinaryCrossentropy(from_logits=head is None)
    assert_matches_fit(spec_for(model, binary, optimizer="sgd"), binary, keras.optimizers.SGD(0.01), loss)


def outcome(result):
    return [result.values[name] for name in METRICS], result.curve


def stopping_after(limit):
    def interrupt(steps):
        if steps > limit:
            raise KeyboardInterrupt

    return interrupt


def test_a_run_depends_on_neither_its_neighbours_nor_interruptions(blobs, tmp_path):
    spec = spec_for(small_cnn(layers.Dropout(0.3)), blobs, steps=23)
    expected = outcome(train_run(Trainer(spec, blobs), spec))

    neighbour = replace(spec, seed=5, learning_rate=0.1, activation=Activation("nlrelu", 1.1))
    assert neighbour.program == spec.program
    shared = Trainer(neighbour, blobs)
    assert outcome(train_run(shared, neighbour)) != expected
    assert outcome(train_run(shared, spec)) == expected

    checkpoint, steps = tmp_path / "run.npz", []
    with pytest.raises(KeyboardInterrupt):
        train_run(shared, spec, checkpoint, stopping_after(10), checkpoint_seconds=0)
    assert outcome(train_run(shared, spec, checkpoint, steps.append)) == expected
    assert steps[0] > 8
    checkpoint.write_bytes(checkpoint.read_bytes()[:-300])
    assert outcome(train_run(shared, spec, checkpoint)) == expected


def test_the_final_evaluation_shows_progress_and_resumes(blobs, tmp_path):
    spec, checkpoint = spec_for("mlp", blobs, steps=2, batch_size=10), tmp_path / "run.npz"
    trainer, whole, rest = Trainer(spec, blobs), [], []
    trainer.evaluation_batch = 30
    expected = outcome(train_run(trainer, spec, on_progress=whole.append))
    # After two steps come 90, 10 and 30 examples, of which 30 cost as much as a step.
    assert whole == pytest.approx([1, 2, 3, 4, 5, 16 / 3, 19 / 3])
    with pytest.raises(KeyboardInterrupt):
        train_run(trainer, spec, checkpoint, stopping_after(4), checkpoint_seconds=0)
    assert steps_saved(checkpoint, 10) == 4
    assert outcome(train_run(trainer, spec, checkpoint, rest.append)) == expected
    assert rest == whole[4:]


def test_a_checkpoint_of_version_0_1_0_resumes(blobs, tmp_path):
    spec, checkpoint = spec_for("mlp", blobs), tmp_path / "run.npz"
    trainer, seen = Trainer(spec, blobs), []
    with pytest.raises(KeyboardInterrupt):
        train_run(trainer, spec, checkpoint, stopping_after(3), checkpoint_seconds=0)
    arrays, facts = load_arrays(checkpoint)
    known = ("progress", "step", "examples_since_point", "seconds", "curve")
    save_arrays(checkpoint, arrays, {name: facts[name] for name in known})
    assert outcome(train_run(trainer, spec, checkpoint, seen.append)) == outcome(train_run(trainer, spec))
    assert seen[0] == 4


def test_statuses(blobs):
    spec = spec_for("mlp", blobs, activation=Activation("relu"), optimizer="sgd", steps=60, learning_rate=0.1)
    trainer = Trainer(spec, blobs)
    diverged = train_run(trainer, replace(spec, learning_rate=1e30, steps=10**6))
    assert (diverged.status, diverged.values["test_accuracy"]) == ("diverged", 1 / 3)
    assert diverged.values["steps_trained"] < 5
    assert train_run(trainer, spec).status == "ok"
    blank = nl.Dataset.from_arrays(0 * blobs.x, blobs.y)
    assert train_run(Trainer(spec, blank), spec).status == "not_converged"


def test_the_unguarded_loss_fails_where_logits_survive(blobs):
    spec = spec_for("mlp", blobs, activation=Activation("relu"), learning_rate=1.0, steps=10, batch_size=90)
    statuses = [train_run(Trainer(each, blobs), each).status for each in (spec, replace(spec, loss="unguarded"))]
    assert statuses[0] != statuses[1] == "diverged"


@pytest.mark.parametrize("precision", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_learns(blobs, precision):
    spec = spec_for(small_cnn(), blobs, precision=precision, steps=40, batch_size=30)
    trainer = Trainer(spec, blobs)
    assert train_run(trainer, spec).curve[-1][3] > 0.9
    assert (trainer.model(blobs.x[:2]).dtype.name, trainer.model.weights[0].dtype) == (precision[6:], "float32")


@pytest.fixture(scope="module")
def two_devices():
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def test_two_devices_match_one_even_on_a_last_batch_of_one(blobs, two_devices):
    model = small_cnn(layers.Dense(5, "relu", kernel_regularizer="l2", activity_regularizer="l2"))
    spec = spec_for(model, blobs, batch_size=89, steps=4, optimizer="momentum")
    one, two = Trainer(spec, blobs), Trainer(spec, blobs, two_devices)
    results = [train_run(trainer, spec) for trainer in (one, two)]
    assert results[1].status != "diverged"
    for alone, mirrored in zip(one.model.weights, two.model.weights, strict=True):
        for copy in two_devices.experimental_local_results(mirrored.value):
            np.testing.assert_allclose(copy, alone, atol=1e-5)
    np.testing.assert_allclose(results[1].curve, results[0].curve, atol=1e-4)


def test_no_replica_gets_an_empty_share(blobs, two_devices):
    sizes = set()
    spec = spec_for("mlp", blobs, batch_size=89, steps=2)
    trainer = Trainer(spec, blobs, two_devices)
    train = trainer._step.train
    trainer._step.train = lambda x, *rest: sizes.add(x.shape[0]) or train(x, *rest)
    train_run(trainer, spec)
    assert sizes == {45, 44, 1}


def test_replicas_draw_different_dropout_masks(two_devices):
    # With equal examples and one each, equal masks would leave half of the kernel's rows untouched, not a quarter.
    ones = nl.Dataset.from_arrays(np.ones((20, 2000)), np.arange(20) % 2)
    model = keras.Sequential([keras.Input((2000,)), layers.ReLU(), layers.Dropout(0.5), layers.Dense(2)])
    spec = spec_for(model, ones, batch_size=2, steps=1, optimizer="sgd")
    trainer = Trainer(spec, ones, two_devices)
    before = trainer.model.get_weights()[0]
    train_run(trainer, spec)
    assert np.mean(trainer.model.get_weights()[0] == before) == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize(
    ("x", "largest"),
    [
        (np.arange(256, dtype="uint8").reshape(4, 8, 8), 1),
        (np.linspace(0, 255, 256).reshape(4, 8, 8), 1),
        (np.linspace(-2, 2, 256).reshape(4, 8, 8), 2),
        (np.array([[0, 7], [1000, 7]] * 2), 1),
    ],
    ids=["bytes", "float pixels", "standardised", "features"],
)
def test_inputs_are_scaled_and_a_saved_model_does_the_same(x, largest):
    dataset = nl.Dataset.from_arrays(x, [0, 1, 0, 1], x, [0, 1, 0, 1])
    feed = Feed.of(resolve_network("mlp"), dataset)
    assert np.abs(feed(dataset.x)).max() == pytest.approx(largest)
    identity = keras.Sequential([keras.Input(feed.input_shape), layers.Identity()])
    np.testing.assert_allclose(feed.attach(identity, dataset.input_shape)(x), feed(dataset.x), atol=1e-6)


class UnseededDropout(layers.Layer):
    def call(self, x, training=False):
        return keras.random.dropout(x, 0.5) if training else x


def test_a_layer_without_a_seed_draws_anew_at_each_step_and_repeats_with_the_run():
    ones = nl.Dataset.from_arrays(np.ones((20, 2000)), np.arange(20) % 2)
    model = keras.Sequential([keras.Input((2000,)), layers.ReLU(), UnseededDropout(), layers.Dense(2)])
    spec = spec_for(model, ones, batch_size=1, steps=2, optimizer="sgd", learning_rate=1e-3)
    trainer = Trainer(spec, ones)
    before = trainer.model.get_weights()[0]
    assert outcome(train_run(trainer, spec)) == outcome(train_run(trainer, spec))
    assert np.mean(trainer.model.get_weights()[0] == before) == pytest.approx(0.25, abs=0.05)
