"""Liu's Figures 1 to 3, which need no training. They are computed with the real layers."""

import numpy as np
import pandas as pd
import tensorflow as tf

from nlrelu_tf.activations.catalogue import Activation
from nlrelu_tf.reports.charts import Panel, Series, series_over_seeds

_NLRELUS = ("nlrelu", "nlrelu:0.7", "nlrelu:1.2")
_LAYERS, _UNITS, _BATCH, _BIAS, _SEEDS = 10, 100, 100, 0.1, 10
_WEIGHT_DEVIATIONS = {
    "Weights of deviation 1.5": 1.5,
    "Weights of deviation 1": 1.0,
    "He initialisation": (2 / _UNITS) ** 0.5,
}


def _shapes(names: tuple[str, ...], low: float, high: float) -> tuple[list[Series], list[Series]]:
    """Each activation's values and slopes."""
    x = tf.constant(np.linspace(low, high, int(200 * (high - low)) + 1), tf.float32)
    values, slopes = [], []
    for activation in map(Activation.parse, names):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = activation.layer("illustration")(x)
        label = activation.name + (f", β = {activation.beta:g}" if activation.beta else "")
        values.append(Series(label, activation.name, x, y))
        slopes.append(Series(label, activation.name, x, tape.gradient(y, x)))
    return values, slopes


def function_and_slope(*_: pd.DataFrame) -> list[Panel]:
    values, slopes = _shapes(("relu", *_NLRELUS), -2, 4)
    return [Panel("x", "f(x)", values), Panel("x", "Slope f'(x)", slopes)]


def slopes_beside_rivals(*_: pd.DataFrame) -> list[Panel]:
    return [Panel("x", "Slope f'(x)", _shapes(("relu", "sigmoid", "tanh", *_NLRELUS), -6, 6)[1])]


def simulate_layers(deviation: float) -> pd.DataFrame:
    """The mean and deviation of each layer's outputs in an untrained network, for each seed and activation."""
    rows = []
    for name in ("relu", "nlrelu"):
        activate = Activation.parse(name).layer("illustration")
        for seed in range(_SEEDS):
            generator = np.random.default_rng(seed)
            x = generator.standard_normal((_BATCH, _UNITS))
            for layer in range(1, _LAYERS + 1):
                x = np.asarray(activate(x @ generator.normal(0, deviation, (_UNITS, _UNITS)) + _BIAS), float)
                rows.append({"activation": name, "seed": seed, "layer": layer, "mean": x.mean(), "deviation": x.std()})
    return pd.DataFrame(rows)


def activations_by_layer(*_: pd.DataFrame) -> list[Panel]:
    tables = {title: simulate_layers(deviation) for title, deviation in _WEIGHT_DEVIATIONS.items()}
    return [
        Panel(
            "Layer",
            label,
            series_over_seeds(table, "activation", "layer", column),
            title,
            "bars",
            log_y=table[column].max() > 100,
        )
        for column, label in (("mean", "Mean of the activations"), ("deviation", "Deviation of the activations"))
        for title, table in tables.items()
    ]
