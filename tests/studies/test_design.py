"""What a study makes of a model, its data and the options, before anything is trained."""

import keras
import numpy as np
import pytest
from keras import layers
from sklearn.datasets import load_diabetes

import nlrelu_tf as nl
from nlrelu_tf.studies.setup import Setup

X = np.random.default_rng(0).normal(size=(100, 4)).astype("float32")
THREE, TWO, RARE = np.arange(100) % 3, np.arange(100) % 2, (np.arange(100) < 10).astype(int)


def model(outputs, head=None, loss=None, optimizer="adam", **settings):
    made = keras.Sequential([keras.Input((4,)), layers.Dense(3, "relu"), layers.Dense(outputs, head)])
    if loss:
        made.compile(optimizer, loss, **settings)
    return made


def design(network, y, **options):
    return Setup("compare", network, nl.Dataset.from_arrays(X, y), options).design


@pytest.mark.parametrize(
    ("network", "y", "options", "task", "metric", "one_hot"),
    [
        (lambda: "mlp", THREE, {}, "classification", "accuracy", False),
        (lambda: "mlp", RARE, {}, "classification", "auc", False),
        (lambda: "mlp", RARE * (1 + TWO), {}, "classification", "balanced_accuracy", False),
        (lambda: "mlp", X[:, 0], {}, "regression", "rmse", False),
        (lambda: "mlp", X > 0, {}, "multilabel", "auc", False),
        (lambda: "mlp", THREE, {"loss": "mae", "metric": "R2"}, "regression", "r2", False),
        (lambda: model(1, loss="mse"), THREE, {}, "regression", "rmse", False),
        (lambda: model(3, "softmax", "categorical_crossentropy"), THREE, {}, "classification", "accuracy", True),
        (
            lambda: model(5, "softmax", "sparse_categorical_crossentropy"),
            THREE,
            {},
            "classification",
            "accuracy",
            False,
        ),
        (lambda: model(3), np.eye(3)[THREE], {"metric": "loss"}, "classification", "loss", False),
    ],
)
def test_the_task_follows_from_the_loss_or_else_the_targets(network, y, options, task, metric, one_hot):
    recipe = design(network(), y, **options).recipe
    assert (recipe.task.name, recipe.judged.scale.name, recipe.task.one_hot) == (task, metric, one_hot)


def overlap(y, predictions):
    return 2 * keras.ops.sum(y * predictions) / keras.ops.sum(y + predictions)


def gap(y, predictions):
    return 1 - overlap(y, predictions)


@pytest.mark.parametrize(
    ("compiled", "metric", "name", "higher"),
    [
        (lambda: [keras.metrics.AUC(name="auc_7"), "accuracy"], None, "auc", True),
        (lambda: [overlap], None, "overlap", True),
        (lambda: [overlap], gap, "gap", False),
        (lambda: [overlap], "min:overlap", "overlap", False),
        (lambda: None, "Recall", "recall", True),
    ],
)
def test_a_keras_metric_is_judged_in_its_own_direction(compiled, metric, name, higher):
    network = model(1, "sigmoid", "binary_crossentropy", metrics=compiled())
    scale = design(network, TWO, metric=metric).recipe.judged.scale
    assert (scale.name, scale.higher_is_better) == (name, higher)


def test_options_override_what_was_compiled_and_only_an_unstated_rate_is_searched():
    schedule = keras.optimizers.schedules.CosineDecay(0.0, 100, warmup_target=0.02, warmup_steps=10)

    def settled(**options):
        network = model(1, loss="mse", optimizer=keras.optimizers.AdamW(schedule))
        setup = Setup("compare", network, nl.Dataset.from_arrays(X, X[:, 0]), options)
        row = setup.design.planned(setup.design.network.original, 0).row()
        return row["optimizer"], row["schedule"], row["learning_rate"], row["loss"], setup.searches

    assert settled() == ("adamw", "CosineDecay", 0.02, "mse", False)
    assert settled(learning_rates="auto") == ("adamw", "CosineDecay", 0.02, "mse", True)
    assert settled(learning_rate=0.5, loss="huber") == ("adamw", None, 0.5, "huber", False)
    assert settled(optimizer="sgd") == ("sgd", None, 0.05, "mse", True)


def test_class_weights_go_by_name_or_number():
    names = np.array(["cat", "dog"])[RARE]
    assert design("mlp", names, class_weight={"dog": 3}).recipe.class_weight == (1, 3)
    assert design("mlp", names, class_weight="0:2,1:5").recipe.class_weight == (2, 5)
    assert design("mlp", names, class_weight="balanced").recipe.class_weight == pytest.approx((5 / 9, 5), rel=0.05)


def test_whole_number_amounts_ask_for_the_task():
    diabetes = nl.Dataset.from_arrays(*load_diabetes(return_X_y=True))
    with pytest.raises(nl.InputError, match="task"):
        nl.compare("mlp", diabetes)


@pytest.mark.parametrize(
    ("network", "y", "options", "cause"),
    [
        (lambda: model(1), THREE, {}, "task='regression'"),
        (lambda: model(2, loss="mse"), X[:, 0], {}, "2 output.*1 target"),
        (lambda: "mlp", THREE, {"loss": "sparse_categorical_crossentropy"}, "from_logits=True"),
        (lambda: "mlp", THREE, {"loss": "nonsense"}, "loss must be"),
        (lambda: "mlp", THREE, {"metric": "rmse"}, "doesn't suit classification"),
        (lambda: "mlp", THREE, {"metric": "nonsense"}, "metric must be one of"),
        (lambda: "mlp", THREE, {"class_weight": {"cow": 2}}, "classes that the data doesn't have"),
        (lambda: "mlp", X[:, 0], {"class_weight": "balanced"}, "sample_weight"),
        (lambda: "mlp", THREE, {"augment": lambda x: x[:, :2]}, "must keep the inputs' shape"),
        (lambda: "mlp", THREE, {"augment": lambda x: 1 / 0}, "ZeroDivisionError"),
        (lambda: "mlp", THREE, {"weights": "keep"}, "only to a model of your own"),
    ],
)
def test_what_cannot_be_read_is_refused(network, y, options, cause):
    with pytest.raises(nl.InputError, match=cause):
        design(network(), y, **options)


def test_a_loss_that_reaches_the_original_models_weights_is_refused():
    network = model(1)

    class Penalized(keras.losses.MeanSquaredError):
        def call(self, y, predictions):
            return super().call(y, predictions) + keras.ops.sum(network.layers[0].kernel ** 2)

    network.compile("adam", Penalized())
    with pytest.raises(nl.InputError, match="would still use the original's"):
        design(network, X[:, 0])
