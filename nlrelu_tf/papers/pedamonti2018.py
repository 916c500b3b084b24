"""Pedamonti (2018): activations in MNIST MLPs, with NLReLU added. docs/papers.md gives our readings of it.

nlrelu reproduce pedamonti2018 --dry-run
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from nlrelu_tf.papers import claims
from nlrelu_tf.papers.protocol import Cell, Claim, Grid, Item, Paper
from nlrelu_tf.papers.published import ACCURACY
from nlrelu_tf.reports.charts import Panel
from nlrelu_tf.reports.run_views import metric_panel

_RELU_FAMILY = ("relu", "lrelu", "elu", "selu")
_ELU_INITIALIZERS = ("glorot_uniform", "fan_in", "fan_out", "glorot_normal")
_DEPTHS = range(2, 9)


def _cell(activation: str, rate: float, epochs: int, depth: int = 2, initializer: str = "glorot_uniform") -> Cell:
    beta = 1.0 if activation == "nlrelu" else None
    return Cell(
        "mnist",
        "mlp",
        activation,
        rate,
        50,
        "sgd",
        epochs=epochs,
        beta=beta,
        hidden_layers=depth,
        initializer=initializer,
    )


_SHALLOW = [_cell(a, rate, 100) for rate in (0.01, 0.05, 0.1, 0.2) for a in ("sigmoid", *_RELU_FAMILY, "nlrelu")]
_DEEP_ELU = [_cell("elu", 0.1, 50, depth, i) for depth in _DEPTHS for i in _ELU_INITIALIZERS]
_DEEP_SELU = [_cell("selu", 0.05, 50, depth, i) for depth in _DEPTHS for i in ("glorot_uniform", "lecun_normal")]
_ELU_RATES = [cell for cell in _SHALLOW if cell.activation == "elu"]
_ELU_AND_SELU = [
    cell for cell in _SHALLOW if cell.activation in ("elu", "selu", "nlrelu") and cell.learning_rate == 0.1
]


def _by_rate(metric: str) -> Grid:
    return Grid(("learning_rate",), ("activation",), (metric,))


def _by_depth(*metrics: str) -> Grid:
    return Grid(("hidden_layers",), ("initializer",), metrics)


def _curves(by: str, *metrics: str, label: Callable[[Any], str] = str) -> Callable[..., list[Panel]]:
    def panels(runs: pd.DataFrame, curves: pd.DataFrame) -> list[Panel]:
        labelled = curves.assign(initializer=curves["key"].map(runs.set_index("key")["initializer"]))
        return [metric_panel(labelled, by, "epoch", "Epoch", metric, ACCURACY, label) for metric in metrics]

    return panels


_LOSSES, _ACCURACIES, _VALIDATION = (
    ("train_loss", "val_loss"),
    ("train_accuracy", "val_accuracy"),
    ("val_loss", "val_accuracy"),
)
_rate_label = "rate {:g}".format
_ahead = partial(claims.ahead, split="val")
_SHALLOW_TABLES = ("table1", "table2", "table3", "table4")

PEDAMONTI2018 = Paper(
    name="pedamonti2018",
    citation="Pedamonti (2018), Comparison of non-linear activation functions for deep neural networks on MNIST",
    seeds=1,
    items={
        "table1": Item("Training loss by learning rate", _SHALLOW, _by_rate("train_loss")),
        "table2": Item("Validation loss by learning rate", _SHALLOW, _by_rate("val_loss")),
        "table3": Item("Training accuracy (%) by learning rate", _SHALLOW, _by_rate("train_accuracy")),
        "table4": Item("Validation accuracy (%) by learning rate", _SHALLOW, _by_rate("val_accuracy")),
        "table5": Item("ELU's validation loss by depth and initialiser", _DEEP_ELU, _by_depth("val_loss")),
        "table6": Item("ELU's validation accuracy (%) by depth and initialiser", _DEEP_ELU, _by_depth("val_accuracy")),
        "table7": Item(
            "SELU's validation loss and accuracy (%) by depth and initialiser", _DEEP_SELU, _by_depth(*_VALIDATION)
        ),
        "figure1": Item(
            "ELU's loss at each learning rate", _ELU_RATES, panels=_curves("learning_rate", *_LOSSES, label=_rate_label)
        ),
        "figure2": Item(
            "ELU's accuracy at each learning rate",
            _ELU_RATES,
            panels=_curves("learning_rate", *_ACCURACIES, label=_rate_label),
        ),
        "figure3": Item(
            "Accuracy of ELU, SELU and NLReLU at rate 0.1", _ELU_AND_SELU, panels=_curves("activation", *_ACCURACIES)
        ),
        "figure4": Item(
            "Loss of ELU, SELU and NLReLU at rate 0.1", _ELU_AND_SELU, panels=_curves("activation", *_LOSSES)
        ),
        "figure5": Item(
            "ELU's initialisers with five hidden layers",
            [cell for cell in _DEEP_ELU if cell.hidden_layers == 5],
            panels=_curves("initializer", *_VALIDATION),
        ),
        "figure6": Item(
            "SELU's initialisers with seven hidden layers",
            [cell for cell in _DEEP_SELU if cell.hidden_layers == 7],
            panels=_curves("initializer", *_VALIDATION),
        ),
    },
    claims=[
        Claim(
            "ELU is ahead of the paper's other activations.",
            _SHALLOW_TABLES,
            partial(_ahead, by="activation", leaders=["elu"], others=["sigmoid", "relu", "lrelu", "selu"]),
        ),
        Claim(
            "The ReLU family is ahead of sigmoid.",
            _SHALLOW_TABLES,
            partial(_ahead, by="activation", leaders=_RELU_FAMILY, others=["sigmoid"]),
        ),
        Claim("Depth helps.", ("table5", "table6", "table7"), claims.depth_helps),
        Claim(
            "Glorot uniform is ELU's best initialiser.",
            ("table5", "table6"),
            partial(_ahead, by="initializer", leaders=_ELU_INITIALIZERS[:1], others=_ELU_INITIALIZERS[1:]),
        ),
    ],
)
