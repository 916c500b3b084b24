"""Do the defaults tell apart two activations that are the same? Prints a table, in about ten minutes on two cores.

    python experiments/fairness.py

A constant times ReLU gives the same family of networks as ReLU, since the next layer's weights can absorb it. Only the
starting scale and the best learning rate differ. So a `better` or `worse` here comes from how a study trains, or from
that scale. Each is checked against a study of every seed at every rate, which only the scale can sway.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import pandas as pd
from sklearn import datasets

import nlrelu_tf as nl
from nlrelu_tf.reports.tables import Table

DECISIVE, RATES = ("better", "worse"), (1e-3, 3e-3, 1e-2, 3e-2, 0.1)


def quarter(x: Any) -> Any:
    return 0.25 * keras.ops.relu(x)


def fourfold(x: Any) -> Any:
    return 4 * keras.ops.relu(x)


def small_cnn() -> keras.Model:
    features = [keras.layers.Conv2D(16, 3, activation="relu"), keras.layers.MaxPooling2D(), keras.layers.Flatten()]
    return keras.Sequential([keras.Input((8, 8, 1)), *features, keras.layers.Dropout(0.2), keras.layers.Dense(10)])


def arrays(name: str, load: Callable[..., Any], **options: Any) -> nl.Dataset:
    return nl.Dataset.from_arrays(*load(**options), name=name)


def settings() -> list[tuple[Any, Any, dict[str, Any]]]:
    """The network, the data, and only such options as say what the network or the task is."""
    cancer = arrays("breast cancer", datasets.load_breast_cancer, return_X_y=True)
    moons = arrays("moons", datasets.make_moons, n_samples=5000, noise=0.3, random_state=0)
    blends = arrays(
        "blends", datasets.make_classification, n_samples=5000, n_informative=10, n_classes=4, random_state=0
    )
    friedman = arrays("friedman", datasets.make_friedman1, n_samples=2000, noise=1, random_state=0)
    return [
        ("mlp", "digits", {}),
        ("mlp", "digits", {"hidden_layers": 4}),
        ("lenet5-1998", "digits", {}),
        (small_cnn, "digits", {}),
        ("mlp", arrays("wine", datasets.load_wine, return_X_y=True), {}),
        ("mlp", cancer, {}),
        ("mlp", moons, {}),
        ("mlp", blends, {}),
        ("mlp", arrays("diabetes", datasets.load_diabetes, return_X_y=True), {"task": "regression"}),
        ("mlp", friedman, {}),
    ]


def main() -> None:
    rows = []
    for number, (network, dataset, options) in enumerate(settings()):
        for rival in (quarter, fourfold):
            out = Path("runs/fairness") / str(number)
            study = nl.compare(network, dataset, ["relu", rival], out=out, verbose=False, **options)
            verdict, unit = study.verdicts().iloc[0], 100 if study.scale.percent else 1
            rates = study.runs.groupby("variant")["learning_rate"].first()
            share = study.rate_search["steps_trained"].sum() / study.runs["steps_trained"].sum()
            swept = ""
            if verdict["verdict"] in DECISIVE:
                sweep = nl.compare(
                    network, dataset, ["relu", rival], learning_rates=RATES, out=out, verbose=False, **options
                )
                again = sweep.verdicts().iloc[0]
                swept = f"{again['verdict']}, {unit * again['difference']:+.3g}"
            rows.append(
                {
                    "Study": study.plan.title.removeprefix("Activations in ")
                    + (f", {options['hidden_layers']} layers" if "hidden_layers" in options else ""),
                    "Rival": rival.__name__,
                    "Metric": study.scale.label,
                    "Verdict": verdict["verdict"],
                    "Difference": "{:+.3g} [{:+.3g}, {:+.3g}]".format(
                        *unit * verdict[["difference", "ci_low", "ci_high"]]
                    ),
                    "Rates": f"{rates[rival.__name__]:g}, {rates['relu']:g}",
                    "At every rate": swept,
                    "Search's share": f"{share:.2f}",
                }
            )
    cells = pd.DataFrame(rows)
    caption = (
        f"{cells['Verdict'].isin(DECISIVE).sum()} of {len(cells)} studies say better or worse. Accuracies "
        "differ in points. The rival's rate comes first. The search's share is its steps over the scored runs'."
    )
    print(Table("fairness", caption, cells).to_markdown(), end="")


if __name__ == "__main__":
    main()
