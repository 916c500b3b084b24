"""Ways to judge a paper's claim from runs. Each rests on differences paired by seed."""

import math
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from nlrelu_tf.analysis.choice import choose
from nlrelu_tf.analysis.comparisons import NOTHING_LEARNED, compare_pairs
from nlrelu_tf.analysis.intervals import FEWEST_SEEDS, Difference, paired
from nlrelu_tf.analysis.scores import FAILED, Scores
from nlrelu_tf.papers.protocol import Finding
from nlrelu_tf.papers.published import ACCURACY, in_run_terms, published
from nlrelu_tf.reports.units import Units
from nlrelu_tf.tasks.scale import Scale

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


def _evidence(
    difference: Difference,
    interval: tuple[float, float],
    unit: str = " points",
    scale: Scale = ACCURACY,
    target: float = math.nan,
) -> str:
    mean, ends = Units(scale).difference(difference.mean, *interval, target)
    if difference.seeds < FEWEST_SEEDS:
        return f"{mean}{unit}, from {difference.seeds} seed(s): too few to judge"
    return (
        f"{mean}{unit}, 95% interval{'' if difference.examples else ' (seeds only)'} {ends}, {difference.seeds} seeds"
    )


def gain(runs: pd.DataFrame) -> Finding:
    """Supported if the interval is above 0 and reaches the published gain; contradicted if it stays below that."""
    printed = in_run_terms(published().query("paper == 'liu2019' and status == 'published' and table != 3"))
    claimed = printed.pivot_table("mean", _CELL, "activation").eval("nlrelu - relu").dropna() / 100
    runs = runs[(runs["activation"] == "nlrelu") | ((runs["activation"] == "relu") & (runs["positions"] != "B"))]
    differences = _nlrelu_minus_relu(runs, "test_accuracy")
    cells = [cell for cell in differences if cell in claimed.index]
    if not cells or differences.empty:
        return NOT_RUN
    target = round(claimed[cells].mean(), 4)
    measured = runs[pd.MultiIndex.from_frame(runs[_CELL]).isin(cells)]
    difference = Scores(measured, "activation", "test", ACCURACY).difference("nlrelu", "relu")
    low, high = difference.interval()
    evidence = _evidence(difference, (low, high), target=target)
    networks = ", ".join(cell[1] for cell in cells)
    return Finding(_status(low > 0, high < target), f"On {networks}: {evidence}. The paper has {100 * target:+.2f}.")


def converges_at_high_rate(runs: pd.DataFrame) -> Finding:
    """Supported if, in every network, most runs fail with ReLU and not with NLReLU; contradicted if in none."""
    runs = runs[(runs["learning_rate"] > 1e-4) & runs["activation"].isin(["nlrelu", "relu"])]
    failed = runs["status"].isin(FAILED).groupby([runs["network"], runs["activation"]])
    shares = failed.mean().unstack().reindex(columns=["nlrelu", "relu"]).dropna()
    if shares.empty:
        return NOT_RUN
    holds, enough = (shares["relu"] > 0.5) & (shares["nlrelu"] < 0.5), failed.size().min() >= FEWEST_SEEDS
    evidence = "; ".join(f"{name}: ReLU {row.relu:.0%}, NLReLU {row.nlrelu:.0%}" for name, row in shares.iterrows())
    return Finding(_status(enough and holds.all(), enough and not holds.any()), f"Failed runs in {evidence}.")


def lower_with_nlrelu(runs: pd.DataFrame, metric: str) -> Finding:
    """Whether a measure of the trained networks' activations is lower with NLReLU than with ReLU."""
    differences = _nlrelu_minus_relu(runs, metric, [*_CELL, "positions"])
    if differences.empty:
        return NOT_RUN
    difference = paired(differences.mean(axis=1))
    low, high = difference.interval()
    evidence = _evidence(difference, (low, high), "", Scale.of(metric))
    return Finding(_status(high < 0, low > 0), f"NLReLU minus ReLU over {differences.shape[1]} setting(s): {evidence}.")


def ahead(runs: pd.DataFrame, by: str, leaders: Collection[str], others: Collection[str], split: str) -> Finding:
    """Supported if every leader beats every other; contradicted if any loses. The intervals hold together."""
    runs = runs[runs[by].isin([*leaders, *others])]
    present = set(runs[by])
    pairs = [(leader, other) for leader in leaders for other in others if {leader, other} <= present]
    comparisons = compare_pairs(runs, pairs, ACCURACY, by=by, split=split, margin=math.nan)
    measured = [each for each in comparisons if each.verdict.difference.seeds]
    if not measured:
        return NOT_RUN
    weakest = min(measured, key=lambda each: each.verdict.difference.mean)
    difference, words = weakest.verdict.difference, [each.word for each in comparisons]
    tally = f"Clearly ahead in {words.count('better')} of {len(words)}. " if difference.seeds >= FEWEST_SEEDS else ""
    figures = weakest.reason if weakest.reason == NOTHING_LEARNED else _evidence(difference, weakest.interval)
    evidence = f"{tally}The weakest comparison, {weakest.candidate} against {weakest.baseline}: {figures}."
    return Finding(_status(set(words) == {"better"}, "worse" in words), evidence)


def best_beta_within(runs: pd.DataFrame, low: float, high: float) -> Finding:
    """Supported if every β that can't be told from the best is in the range; contradicted if, on some data, none is."""
    choices = {
        name: choice for name, group in runs.groupby("paper_dataset") if (choice := choose(group, "beta", ACCURACY))
    }
    if not choices:
        return NOT_RUN
    inside = [[low <= beta <= high for beta in choice.plausible] for choice in choices.values()]
    evidence = " ".join(
        f"{name} protocol: best {' tied with '.join(f'{beta:g}' for beta in choice.tied)}"
        + (f", as good from {choice.plausible[0]:g} to {choice.plausible[-1]:g}." if choice.plausible else ".")
        for name, choice in choices.items()
    )
    return Finding(
        _status(all(each and all(each) for each in inside), any(each and not any(each) for each in inside)), evidence
    )


def depth_helps(runs: pd.DataFrame) -> Finding:
    """Judges the slope of validation accuracy over depth, fitted within each seed."""
    scores = Scores(runs, "hidden_layers", "val", ACCURACY)
    depths = scores.table.columns.to_numpy(float)
    if len(depths) < 2 or scores.table.dropna().empty:
        return NOT_RUN
    centred = depths - depths.mean()
    slope = scores.contrast(dict(zip(scores.table.columns, centred / np.square(centred).sum(), strict=True)))
    low, high = slope.interval()
    return Finding(_status(low > 0, high < 0), f"{_evidence(slope, (low, high), ' points a layer')}.")
