"""Liu, Zhang, Gao, Qu and Ji (2019): the NLReLU paper. docs/papers.md gives our readings of it.

nlrelu reproduce liu2019 --dry-run
"""

from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from nlrelu_tf.analysis.choice import choose
from nlrelu_tf.data.dataset import HOLDOUT, NO_VALIDATION
from nlrelu_tf.networks import resnet, vgg
from nlrelu_tf.papers import claims, illustrations
from nlrelu_tf.papers.protocol import Cell, Claim, Grid, Item, Paper
from nlrelu_tf.papers.published import ACCURACY, published
from nlrelu_tf.reports.charts import Panel
from nlrelu_tf.reports.run_views import beta_panel, curve_panels
from nlrelu_tf.studies.options import PAPER_BETAS
from nlrelu_tf.studies.parsing import parse_betas

_ACTIVATIONS = ("nlrelu", "relu", "softplus", "swish", "lrelu", "prelu", "elu", "selu")
_POSITIONS = ("none", "A", "B", "C", "AB", "AC", "BC", "ABC")
_SCHEDULES: dict[tuple[str, str], dict[str, Any]] = {
    ("mnist", "simplecnn"): {"batch_size": 100, "steps": 30_000},
    ("mnist", "lenet5"): {"batch_size": 100, "steps": 30_000},
    ("mnist", "alexnet"): {"batch_size": 100, "steps": 10_000},
    ("cifar10", "alexnet"): {"batch_size": 250, "epochs": 30},
    **{("cifar10", name): {"batch_size": 100, "epochs": 120} for name in vgg.VARIANTS},
    **{("cifar10", name): {"batch_size": 128, "epochs": 130} for name in resnet.VARIANTS},
}
_HIGH_RATES = {"simplecnn": 1e-2, "lenet5": 1e-2, "alexnet": 1e-3}
_PRINTED_BETAS = (
    published()
    .query("paper == 'liu2019' and table != 3")
    .groupby(["dataset", "network", "learning_rate"])["beta"]
    .max()
)


def _cell(dataset: str, network: str, activation: str, rate: float, **changes: Any) -> Cell:
    beta = float(_PRINTED_BETAS[dataset, network, rate]) if activation == "nlrelu" else None
    cell = Cell(
        dataset,
        network,
        activation,
        rate,
        optimizer="adam",
        beta=beta,
        folds=NO_VALIDATION,
        **_SCHEDULES[dataset, network],
    )
    return replace(cell, **changes)


_TABLE1 = [_cell("mnist", n, a, rate) for a in _ACTIVATIONS for n, high in _HIGH_RATES.items() for rate in (high, 1e-4)]
_TABLE2 = [_cell("cifar10", n, a, 1e-4) for a in _ACTIVATIONS for n in ("alexnet", *vgg.VARIANTS)]
_TABLE3 = [_cell("cifar10", "resnet50", "nlrelu", 1e-3, beta=1.0, positions=p) for p in _POSITIONS]
# The paper puts NLReLU at B and its rivals at ABC. ReLU at B tells the activation's effect from the architecture's.
_TABLE4_ROWS = [("nlrelu", "B"), *((a, "ABC") for a in _ACTIVATIONS[1:]), ("relu", "B")]
_TABLE4 = [_cell("cifar10", n, a, 1e-3, positions=p) for a, p in _TABLE4_ROWS for n in resnet.VARIANTS]
_FIGURE4 = [
    _cell(d, "alexnet", "nlrelu", 1e-4, beta=b, folds=HOLDOUT)
    for d in ("mnist", "cifar10")
    for b in parse_betas(PAPER_BETAS)
]
_FIGURE5 = [_cell("cifar10", "vgg19", a, 1e-4, folds=HOLDOUT) for a in _ACTIVATIONS]
_LOSS_CHECK = [
    replace(cell, loss=loss) for cell in _TABLE1 if cell.learning_rate > 1e-4 for loss in ("logits", "unguarded")
]


def _sensitivity(runs: pd.DataFrame, curves: pd.DataFrame) -> list[Panel]:
    groups = runs.groupby("paper_dataset", sort=False)
    return [
        beta_panel(group, group[:0], choose(group, "beta", ACCURACY), ACCURACY, f"AlexNet, {name} protocol")
        for name, group in groups
    ]


def _vgg_curves(runs: pd.DataFrame, curves: pd.DataFrame) -> list[Panel]:
    return curve_panels(curves, "activation", ("train_accuracy", "val_accuracy"), ACCURACY)


def _by_activation(*columns: str, rows: tuple[str, ...] = ("activation",)) -> Grid:
    return Grid(rows, columns, ("test_accuracy",))


_TRAINED = ("table1", "table2", "table4")

LIU2019 = Paper(
    name="liu2019",
    citation="Liu et al. (2019), Natural-Logarithm-Rectified Activation Function in Convolutional Neural Networks",
    seeds=10,
    diagnoses=True,
    items={
        "table1": Item(
            "Test accuracy (%) of shallow networks on MNIST", _TABLE1, _by_activation("network", "learning_rate")
        ),
        "table2": Item("Test accuracy (%) of AlexNet and VGG on CIFAR-10", _TABLE2, _by_activation("network")),
        "table3": Item(
            "Test accuracy (%) of ResNet-50 by NLReLU's positions",
            _TABLE3,
            _by_activation("network", rows=("positions",)),
        ),
        "table4": Item(
            "Test accuracy (%) of ResNets on CIFAR-10",
            _TABLE4,
            _by_activation("network", rows=("activation", "positions")),
        ),
        "figure1": Item("NLReLU and its slope, beside ReLU", panels=illustrations.function_and_slope),
        "figure2": Item(
            "Activations by layer in an untrained network, over 10 draws", panels=illustrations.activations_by_layer
        ),
        "figure3": Item("The slopes of NLReLU, ReLU, sigmoid and tanh", panels=illustrations.slopes_beside_rivals),
        "figure4": Item("AlexNet's validation accuracy against β", _FIGURE4, panels=_sensitivity),
        "figure5": Item("VGG-19's learning curves", _FIGURE5, panels=_vgg_curves),
        "loss-check": Item(
            "Test accuracy (%) at Table 1's high rates, with the loss from logits and from an unguarded log",
            _LOSS_CHECK,
            _by_activation("network", "loss"),
        ),
    },
    claims=[
        Claim("NLReLU gains 0.16 points over ReLU in shallow networks on MNIST.", ("table1",), claims.gain),
        Claim("NLReLU gains 2.04 points over ReLU in AlexNet and VGG on CIFAR-10.", ("table2",), claims.gain),
        Claim("NLReLU gains 1.35 points over ReLU in ResNets on CIFAR-10.", ("table4",), claims.gain),
        Claim("At a high learning rate NLReLU converges and ReLU doesn't.", ("table1",), claims.converges_at_high_rate),
        Claim(
            "B alone is the best position in a ResNet.",
            ("table3",),
            partial(
                claims.ahead,
                by="positions",
                leaders=["B"],
                others=[p for p in _POSITIONS if p != "B"],
                split="test",
            ),
        ),
        Claim(
            "The best β lies between 0.7 and 1.1.", ("figure4",), partial(claims.best_beta_within, low=0.7, high=1.1)
        ),
        Claim(
            "NLReLU has less bias shift than ReLU.", _TRAINED, partial(claims.lower_with_nlrelu, metric="bias_shift")
        ),
        Claim(
            "NLReLU's variance differs less between layers.",
            _TRAINED,
            partial(claims.lower_with_nlrelu, metric="variance_spread"),
        ),
        Claim("NLReLU leaves fewer dead units.", _TRAINED, partial(claims.lower_with_nlrelu, metric="dead_fraction")),
    ],
)
