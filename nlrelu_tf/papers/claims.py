"""Ways to judge a paper's claim from runs. Each rests on differences paired by seed."""

from collections.abc import Callable, Collection, Sequence

import numpy as np
import pandas as pd

from nlrelu_tf.analysis import statistics
from nlrelu_tf.papers.protocol import Finding
from nlrelu_tf.papers.published import in_run_terms, published
from nlrelu_tf.reports.tables import points

NOT_RUN = Finding("not run")
_CELL = ["paper_dataset", "network", "learning_rate"]


def _status(supported: bool, contradicted: bool) -> str:
    return "contradicted" if contradicted else "supported" if supported else "inconclusive"


def _nlrelu_minus_relu(runs: pd.DataFrame, metric: str, cell: Sequence[str] = tuple(_CELL)) -> pd.DataFrame:
    """A row per seed, and a column per cell in which both were measured."""
    if metric not in runs or runs.empty:
        return pd.DataFrame()
    scores = runs.assign(positions=runs["positions"].fillna("")).groupby(["activation", "seed", *cell])[metric].mean()
    if not {"nlrelu", "relu"} <= set(runs["activation"]):
        return pd.DataFrame()
    return (scores["nlrelu"] - scores["relu"]).dropna().unstack(list(cell)).dropna()


def _evidence(test: statistics.Difference, show: Callable[[float], str] = points, unit: str = " points") -> str:
    if test.seeds < statistics.FEWEST_SEEDS:
        return f"{show(test.mean)}{unit}, from {test.seeds} seed(s): too few to judge"
    return f"{show(test.mean)}{unit}, 95% interval [{show(test.low)}, {show(test.high)}], {test.seeds} seeds"


def gain(runs: pd.DataFrame) -> Finding:
    """Supported if the interval is above 0 and reaches the published gain; contradicted if it stays below that."""
    printed = in_run_terms(published().query("paper == 'liu2019' and status == 'published' and table != 3"))
    claimed = printed.pivot_table("mean", _CELL, "activation").eval("nlrelu - relu").dropna() / 100
    runs = runs[(runs["activation"] == "nlrelu") | (runs["positions"] != "B")]
    differences = _nlrelu_minus_relu(runs, "test_accuracy")
    cells = [cell for cell in differences if cell in claimed.index]
    if not cells or differences.empty:
        return NOT_RUN
    target = claimed[cells].mean()
    test = statistics.mean_difference(differences[cells].mean(axis=1), statistics.resolution(runs, "test_accuracy"))
    networks = ", ".join(cell[1] for cell in cells)
    return Finding(
        _status(test.low > 0, test.high < target),
        f"On {networks}: {_evidence(test)}. The paper has {points(target)}.",
    )


def converges_at_high_rate(runs: pd.DataFrame) -> Finding:
    """Supported if, in every network, most runs fail with ReLU and not with NLReLU; contradicted if in none."""
    runs = runs[(runs["learning_rate"] > 1e-4) & runs["activation"].isin(["nlrelu", "relu"])]
    failed = runs["status"].isin(statistics.FAILED).groupby([runs["network"], runs["activation"]])
    shares = failed.mean().unstack().reindex(columns=["nlrelu", "relu"]).dropna()
    if shares.empty:
        return NOT_RUN
    holds, enough = (shares["relu"] > 0.5) & (shares["nlrelu"] < 0.5), failed.size().min() >= statistics.FEWEST_SEEDS
    evidence = "; ".join(f"{name}: ReLU {row.relu:.0%}, NLReLU {row.nlrelu:.0%}" for name, row in shares.iterrows())
    return Finding(_status(enough and holds.all(), enough and not holds.any()), f"Failed runs in {evidence}.")


def lower_with_nlrelu(runs: pd.DataFrame, metric: str) -> Finding:
    """Whether a measure of the trained networks' activations is lower with NLReLU than with ReLU."""
    differences = _nlrelu_minus_relu(runs, metric, [*_CELL, "positions"])
    if differences.empty:
        return NOT_RUN
    test = statistics.mean_difference(differences.mean(axis=1))
    evidence = f"NLReLU minus ReLU over {differences.shape[1]} setting(s): {_evidence(test, '{:+.3g}'.format, '')}."
    return Finding(_status(test.high < 0, test.low > 0), evidence)


def ahead(runs: pd.DataFrame, by: str, leaders: Collection[str], others: Collection[str], metric: str) -> Finding:
    """Supported if every leader beats every other; contradicted if any loses. Holm's correction applies."""
    runs = runs[runs[by].isin([*leaders, *others])]
    present = set(runs[by])
    pairs = [(leader, other) for leader in leaders for other in others if {leader, other} <= present]
    if not pairs:
        return NOT_RUN
    table = statistics.verdicts(runs, pairs, by, metric)
    weakest = table.sort_values("difference").iloc[0]
    test = statistics.Difference(*weakest[["difference", "ci_low", "ci_high", "p_value", "seeds"]])
    wins = table["verdict"] == "better"
    tally = f"Clearly ahead in {wins.sum()} of {len(table)}. " if test.seeds >= statistics.FEWEST_SEEDS else ""
    evidence = f"{tally}The weakest comparison, {weakest.activation} against {weakest.baseline}: {_evidence(test)}."
    return Finding(_status(wins.all(), (table["verdict"] == "worse").any()), evidence)


def best_beta_within(runs: pd.DataFrame, low: float, high: float) -> Finding:
    """Supported if every β that can't be told from the best is in the range; contradicted if, on some data, none is."""
    choices = {
        name: choice for name, group in runs.groupby("paper_dataset") if (choice := statistics.choose(group, "beta"))
    }
    if not choices:
        return NOT_RUN
    inside = [[low <= beta <= high for beta in choice.plausible] for choice in choices.values()]
    evidence = " ".join(
        f"{name} protocol: best {choice.best:g}"
        + (f", as good from {choice.plausible[0]:g} to {choice.plausible[-1]:g}." if choice.plausible else ".")
        for name, choice in choices.items()
    )
    return Finding(
        _status(all(each and all(each) for each in inside), any(each and not any(each) for each in inside)), evidence
    )


def depth_helps(runs: pd.DataFrame) -> Finding:
    """Judges the slope of validation accuracy over depth, fitted within each seed."""
    scores = pd.DataFrame() if runs.empty else statistics.per_seed(runs, "hidden_layers", "val_accuracy").dropna()
    if scores.empty or scores.shape[1] < 2:
        return NOT_RUN
    test = statistics.mean_difference(pd.Series(np.polyfit(scores.columns.astype(float), scores.to_numpy().T, 1)[0]))
    evidence = _evidence(test, lambda slope: f"{100 * slope:+.3f}", " points a layer")
    return Finding(_status(test.low > 0, test.high < 0), f"{evidence}.")
