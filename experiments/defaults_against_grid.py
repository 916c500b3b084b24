"""Do bare `compare` and `tune` find what a grid of rates and lengths finds? Prints a table, in about three minutes.

    python experiments/defaults_against_grid.py

On the grid, each activation gets the rate and length with its best mean validation accuracy.
"""

from typing import Any

import pandas as pd

import nlrelu_tf as nl
from nlrelu_tf.reports.tables import Table

RATES, EPOCHS = (1e-3, 3e-3, 1e-2, 3e-2), (10, 40, 150)
BETAS = ["nlrelu:0.6", "nlrelu:0.75", "nlrelu:0.9", "nlrelu:1.05", "nlrelu:1.2"]


def best_on_grid(activations: list[str], seeds: int) -> pd.DataFrame:
    """The runs of the best activation, rate and length."""
    options: dict[str, Any] = {"learning_rates": RATES, "out": "runs/grid", "verbose": False}
    runs = pd.concat(
        nl.compare("mlp", "digits", activations, seeds, epochs=epochs, **options).runs for epochs in EPOCHS
    )
    cells = runs.groupby(["variant", "learning_rate", "steps"])
    return cells.get_group(cells["val_accuracy"].mean().idxmax())


def row(command: str, how: str, rival: pd.DataFrame, relu: pd.DataFrame) -> dict[str, str]:
    def described(runs: pd.DataFrame) -> str:
        setting = (
            f"{runs['variant'].iloc[0]} at {runs['learning_rate'].iloc[0]:g}, {runs['best_step'].median():,.0f} steps"
        )
        return f"{100 * runs['test_accuracy'].mean():.2f} ({setting})"

    difference = 100 * (rival["test_accuracy"].mean() - relu["test_accuracy"].mean())
    return {
        "Command": command,
        "By": how,
        "NLReLU": described(rival),
        "ReLU": described(relu),
        "Difference": f"{difference:+.2f}",
    }


def main() -> None:
    rows = []
    studies = {"compare": (nl.compare(verbose=False), ["nlrelu"], 5), "tune": (nl.tune_beta(verbose=False), BETAS, 3)}
    for command, (study, rivals, seeds) in studies.items():
        verdict, runs = study.verdicts().iloc[0], dict(list(study.runs.groupby("variant")))
        rows.append(row(command, "the defaults", runs[verdict["activation"]], runs["relu"]))
        rows[-1]["Difference"] += (
            f" [{100 * verdict['ci_low']:+.2f}, {100 * verdict['ci_high']:+.2f}], {verdict['verdict']}"
        )
        rows.append(row(command, "the grid", best_on_grid(rivals, seeds), best_on_grid(["relu"], seeds)))
    print(Table("grid", "Mean test accuracy (%) of mlp on digits.", pd.DataFrame(rows)).to_markdown(), end="")


if __name__ == "__main__":
    main()
