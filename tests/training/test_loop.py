from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import nlrelu_tf as nl
from nlrelu_tf.activations.catalogue import Activation
from nlrelu_tf.training.loop import steps_saved, train_run
from nlrelu_tf.training.stopping import Checks, Watch
from nlrelu_tf.training.trainer import Trainer


def small_cnn(*middle):
    front = [layers.Conv2D(8, 3, use_bias=False), layers.BatchNormalization(), layers.ReLU(), layers.MaxPooling2D()]
    return keras.Sequential([keras.Input((8, 8, 1)), *front, layers.Flatten(), *middle, layers.Dense(3)])


def outcome(result):
    return {name: value for name, value in result.values.items() if not name.endswith("seconds")}, result.curve


def stopping_after(limit):
    def interrupt(steps):
        if steps > limit:
            raise KeyboardInterrupt

    return interrupt


def operations(trainer):
    graph = trainer._trace_step(32).graph.as_graph_def()
    return {node.op for node in [*graph.node, *(node for each in graph.library.function for node in each.node_def)]}


def test_a_run_depends_on_neither_its_neighbours_nor_interruptions(blobs, plan, changed, tmp_path):
    spec, data = plan(small_cnn(layers.Dropout(0.3)), blobs, steps=23, batch_size=30, learning_rate=0.01)
    expected = outcome(train_run(Trainer(spec, data), spec))

    neighbour = replace(changed(spec, learning_rate=0.1), seed=5, activation=Activation.parse("nlrelu:1.1"))
    assert neighbour.program == spec.program
    shared = Trainer(neighbour, data)
    assert outcome(train_run(shared, neighbour)) != expected
    assert outcome(train_run(shared, spec)) == expected
    assert shared.xla
    assert not {"Conv2D", "MaxPool"} & operations(shared)

    checkpoint, steps = tmp_path / "run.npz", []
    with pytest.raises(KeyboardInterrupt):
        train_run(shared, spec, checkpoint, stopping_after(10), checkpoint_seconds=0)
    assert outcome(train_run(shared, spec, checkpoint, steps.append)) == expected
    assert steps[0] > 8
    checkpoint.write_bytes(checkpoint.read_bytes()[:-300])
    assert outcome(train_run(shared, spec, checkpoint)) == expected


@pytest.fixture(scope="module")
def mlp(blobs, plan):
    spec, data = plan("mlp", blobs, "relu", optimizer="sgd", batch_size=10, learning_rate=0.1)
    return Trainer(spec, data), spec


def test_the_final_evaluation_shows_progress_and_resumes(mlp, changed, tmp_path, monkeypatch):
    trainer, spec, checkpoint, whole, rest = mlp[0], changed(mlp[1], steps=2), tmp_path / "run.npz", [], []
    monkeypatch.setattr(trainer.evaluator, "batch_size", 30)
    expected = outcome(train_run(trainer, spec, on_progress=whole.append))
    # After two steps come 90, 10 and 30 examples, of which 30 cost as much as a step.
    assert whole == pytest.approx([1, 2, 3, 4, 5, 16 / 3, 19 / 3])
    with pytest.raises(KeyboardInterrupt):
        train_run(trainer, spec, checkpoint, stopping_after(4), checkpoint_seconds=0)
    assert steps_saved(checkpoint, 10) == 4
    assert outcome(train_run(trainer, spec, checkpoint, rest.append)) == expected
    assert rest == whole[4:]


def test_statuses(mlp, changed, blobs):
    trainer, spec = mlp
    diverged = train_run(trainer, changed(spec, learning_rate=1e30, steps=10**6))
    commonest = np.bincount(blobs.y[blobs.partition()[0]]).argmax()
    assert (diverged.status, diverged.values["test_loss"]) == ("diverged", pytest.approx(np.log(3), abs=0.01))
    np.testing.assert_array_equal(diverged.examples["test"], blobs.y_test == commonest)
    assert diverged.values["steps_trained"] < 5
    assert train_run(trainer, changed(spec, steps=60)).status == "ok"
    blank = replace(blobs, x=0 * blobs.x)
    trainer.use(blank)
    assert train_run(trainer, changed(spec, steps=60)).status == "not_converged"
    trainer.use(blobs)


def test_a_diverged_regression_scores_as_the_training_mean(plan):
    x = np.random.default_rng(0).normal(size=(100, 3))
    spec, data = plan("mlp", nl.Dataset.from_arrays(x, 50 + 9 * x[:, 0]), optimizer="sgd", learning_rate=1e30)
    result, mean = train_run(Trainer(spec, data), spec), data.y[data.partition()[0]].mean()
    assert (result.status, result.values["test_rmse"]) == (
        "diverged",
        pytest.approx(np.sqrt(np.mean((data.y_test - mean) ** 2))),
    )


def test_without_a_length_a_run_stops_when_flat_and_is_scored_at_its_best(digits, plan, changed, tmp_path):
    spec, data = plan("mlp", digits, steps=None, batch_size=647, learning_rate=0.01)
    trainer = Trainer(spec, data)
    result = train_run(trainer, spec)
    values, curve = result.values, result.curve
    assert 10 < values["best_step"] < values["steps_trained"] < spec.recipe.steps
    assert not values["still_learning"]
    assert values["val_accuracy"] == max(curve["val_accuracy"])
    assert values["val_loss"] == pytest.approx(curve["val_loss"][curve["step"].index(values["best_step"])])
    stated = train_run(trainer, changed(spec, steps=values["best_step"], until_flat=False))
    assert stated.values["test_loss"] == values["test_loss"]
    assert train_run(trainer, changed(spec, steps=20, until_flat=False)).values["still_learning"]

    with pytest.raises(KeyboardInterrupt):
        train_run(trainer, spec, tmp_path / "run.npz", stopping_after(values["best_step"] + 4), checkpoint_seconds=0)
    assert outcome(train_run(trainer, spec, tmp_path / "run.npz")) == outcome(result)


def test_a_falling_loss_keeps_a_run_going_but_not_for_ever():
    checks, watch, step = Checks(10**6, 10, until_flat=True), Watch(), 0
    while not watch.is_flat(step, checks):
        step += 10
        watch.is_best(step, 1.0, 10 / step)
    assert (watch.best_step, 1000 < step < 10_000) == (step, True)


def test_the_unguarded_loss_fails_where_logits_survive(blobs, plan):
    options = {"learning_rate": 1.0, "steps": 10, "batch_size": 90}
    specs = [plan("mlp", blobs, "relu", loss=loss, **options)[0] for loss in (None, "unguarded")]
    statuses = [train_run(Trainer(spec, blobs), spec).status for spec in specs]
    assert statuses[0] != statuses[1] == "diverged"


@pytest.mark.parametrize("precision", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_learns(blobs, plan, precision):
    spec, data = plan(small_cnn(), blobs, precision=precision, steps=40, batch_size=30, learning_rate=0.01)
    trainer = Trainer(spec, data)
    assert train_run(trainer, spec).curve["train_accuracy"][-1] > 0.9
    model = trainer.learner.model
    assert (model(blobs.x[:2]).dtype.name, model.weights[0].dtype) == (precision[6:], "float32")
    assert isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer) == (precision == "mixed_float16")


def test_two_devices_match_one_even_on_a_last_batch_of_one(blobs, plan, two_devices):
    # Keras 3.10 sums an activity regulariser over the batch, so there it depends on the size of a replica's share.
    activity = None if keras.version().startswith("3.10.") else "l2"
    model = small_cnn(layers.Dense(5, "relu", kernel_regularizer="l2", activity_regularizer=activity))
    spec, data = plan(model, blobs, batch_size=89, steps=4, optimizer="momentum")
    one, two = Trainer(spec, data), Trainer(spec, data, two_devices)
    results = [train_run(trainer, spec) for trainer in (one, two)]
    assert results[1].status != "diverged"
    for alone, mirrored in zip(one.learner.model.weights, two.learner.model.weights, strict=True):
        for copy in two_devices.experimental_local_results(mirrored.value):
            np.testing.assert_allclose(copy, alone, atol=1e-5)
    np.testing.assert_allclose(results[1].curve["val_loss"], results[0].curve["val_loss"], atol=1e-4)


class Drops(layers.Layer):
    def __init__(self, drop):
        super().__init__()
        self.drop = drop

    def call(self, x, training=False):
        return self.drop(x, 0.5) if training else x


@pytest.mark.parametrize(
    ("drop", "replicas"),
    [(None, 2), (keras.random.dropout, 1), (keras.random.dropout, 2), (tf.nn.dropout, 1), ("augment", 1)],
    ids=["Dropout on two", "keras.random", "keras.random on two", "tf.nn.dropout", "augment"],
)
def test_random_draws_differ_by_step_and_replica_and_repeat_with_the_seed(plan, two_devices, drop, replicas):
    # Of two equal examples' masks, the same one twice would leave half of the kernel's rows untouched, not a quarter.
    ones = nl.Dataset(
        "ones", np.ones((20, 2000), "f4"), np.arange(20) % 2, np.ones((2, 2000), "f4"), np.arange(2), ("a", "b")
    )
    augment = layers.Dropout(0.5) if drop == "augment" else None
    dropping = [] if augment else [Drops(drop) if drop else layers.Dropout(0.5)]
    model = keras.Sequential([keras.Input((2000,)), layers.ReLU(), *dropping, layers.Dense(2)])
    options = {"batch_size": replicas, "steps": 2 // replicas, "optimizer": "sgd", "learning_rate": 1e-3}
    spec, data = plan(model, ones, augment=augment, **options)
    trainer = Trainer(spec, data, two_devices if replicas == 2 else None)

    def untouched(spec):
        trainer.start(spec)
        before = trainer.learner.model.get_weights()[0]
        train_run(trainer, spec)
        return trainer.learner.model.get_weights()[0] == before

    first = untouched(spec)
    assert first.mean() == pytest.approx(0.25, abs=0.05)
    assert (first != untouched(replace(spec, seed=2))).any()
    assert (first == untouched(spec)).all()
    if augment:
        spec = replace(spec, activation=Activation.parse("elu"))
        trainer = Trainer(spec, data)
        assert (first == untouched(spec)).all()
