"""Verdicts as sentences, a table and a figure."""

import math
from collections.abc import Sequence

import pandas as pd

from nlrelu_tf.analysis.comparisons import Comparison
from nlrelu_tf.analysis.verdicts import EQUIVALENT, INCONCLUSIVE, MOST_SEEDS
from nlrelu_tf.reports.charts import Chart, DifferencePanel, DifferenceRow
from nlrelu_tf.reports.tables import Table
from nlrelu_tf.reports.units import Units

_MOST_ROWS_DRAWN = 60


def verdict_sentence(comparison: Comparison, units: Units) -> str:
    candidate, baseline, word = comparison.candidate, comparison.baseline, comparison.word
    if comparison.reason:
        opening = f"No verdict on {candidate} against {baseline}: {comparison.reason}."
    else:
        relation = {INCONCLUSIVE: f"against {baseline} is inconclusive", EQUIVALENT: f"is equivalent to {baseline}"}
        difference, interval = _figures(comparison, units)
        opening = (
            f"{candidate} {relation.get(word, f'is {word} than {baseline}')} {_conditions(comparison)}: "
            f"{difference} {units.difference_in()}, {_interval_name([comparison])} {interval}, "
            f"{comparison.verdict.difference.seeds} seeds."
        )
    ours, theirs = comparison.failures
    parts = [
        opening,
        _within_margin(comparison, units) if word == EQUIVALENT else "",
        _next_step(comparison) if word == INCONCLUSIVE else "",
        _still_learning(comparison.runs),
        f"Failed runs: {ours} of {candidate}, {theirs} of {baseline}." if ours or theirs else "",
    ]
    return " ".join(filter(None, parts))


def score_sentence(name: str, runs: pd.DataFrame, units: Units) -> str:
    scores = runs[f"test_{units.scale.name}"]
    score = units.score(scores.mean(), scores.std()) + ("%" if units.scale.percent else "")
    return f"{name} reaches a test {units.scale.label} of {score}. {_still_learning(runs)}".rstrip()


def _still_learning(runs: pd.DataFrame) -> str:
    """A sentence if any of these runs was cut short."""
    count = runs["still_learning"].sum()
    if not count:
        return ""
    which = f"{count} of {len(runs)} runs" if len(runs) > 1 else "The run"
    verb = "was" if count == 1 else "were"
    if runs["until_flat"].any():
        return f"{which} {verb} still learning at the cap of {runs['steps'].max():,} steps; state a longer length."
    return f"{which} {verb} still learning, so a longer study may find otherwise."


def method_notes(comparisons: Sequence[Comparison], units: Units, is_margin_stated: bool) -> list[str]:
    """What a reader needs to know to read these intervals."""
    judged = [each.verdict for each in comparisons if not each.reason]
    if not judged:
        return []
    margins = " or ".join(dict.fromkeys(units.margin_in_words(verdict.margin) for verdict in judged))
    origin = "as stated" if is_margin_stated else "by default"
    notes = [f"The margin, the largest difference that doesn't matter, is {margins} ({origin})."]
    if all(verdict.difference.examples for verdict in judged):
        notes.append("Intervals cover both the seeds and the sample of test examples.")
    else:
        notes.append(
            "Intervals marked seeds only hold for this test split alone: their runs were stored without "
            "results on each example."
        )
    counts = {"comparisons": judged[0].comparisons, "looks as seeds were added": judged[0].looks}
    if widened := [f"{count} {name}" for name, count in counts.items() if count > 1]:
        notes.append(f"They are widened for {' and '.join(widened)}, so that all hold together.")
    return [" ".join(notes)]


def verdict_table(comparisons: Sequence[Comparison], units: Units) -> Table:
    header = ["Activation", "Baseline", "Verdict", "Difference", _interval_name(comparisons), "Margin", "Seeds"]
    rows = [
        (
            *(each.candidate, each.baseline, each.word, *_figures(each, units), units.margin(each.verdict.margin)),
            *(each.verdict.difference.seeds, "{} ({})".format(*each.failures)),
        )
        for each in comparisons
    ]
    caption = (
        f"Test {units.scale.label} minus the baseline's{', in points' if units.scale.percent else ''}, paired by seed."
    )
    caption += "" if units.scale.higher_is_better else " Lower is better."
    return Table("verdicts", caption, pd.DataFrame(rows, columns=[*header, "Failed (baseline)"]))


def difference_chart(comparisons: Sequence[Comparison], units: Units) -> Chart | None:
    rows = [
        DifferenceRow(
            label=f"{each.candidate} − {each.baseline}",
            activation=each.candidate_runs["activation"].iloc[0],
            word=each.word,
            by_seed=units.factor * each.verdict.difference.by_seed,
            low=units.factor * each.interval[0],
            high=units.factor * each.interval[1],
            margin=units.factor * each.verdict.margin,
        )
        for each in comparisons
        if each.verdict.difference.seeds
    ]
    if not rows:
        return None
    direction = "higher" if units.scale.higher_is_better else "lower"
    label = f"Difference in test {units.scale.label}{' (points)' if units.scale.percent else ''}; {direction} is better"
    caption = "Each difference from the baseline, with its interval, its seeds and the margin."
    if len(rows) > _MOST_ROWS_DRAWN:
        caption += f" These are the first {_MOST_ROWS_DRAWN} of {len(rows)}."
    panel = DifferencePanel(label, _interval_name(comparisons), rows[:_MOST_ROWS_DRAWN])
    return Chart("differences", caption, [panel])


def _figures(comparison: Comparison, units: Units) -> tuple[str, str]:
    return units.difference(comparison.verdict.difference.mean, *comparison.interval, comparison.verdict.margin)


def _interval_name(comparisons: Sequence[Comparison]) -> str:
    seeds_only = any(not each.reason and not each.verdict.difference.examples for each in comparisons)
    return "95% interval (seeds only)" if seeds_only else "95% interval"


def _conditions(comparison: Comparison) -> str:
    """The length and the rates that the verdict is about."""
    runs = comparison.runs
    length = "" if runs["until_flat"].any() else f"after {runs['steps'].max():,} steps "
    ours, theirs = (side["learning_rate"].iloc[0] for side in (comparison.candidate_runs, comparison.baseline_runs))
    rates = f"{ours:g}" if ours == theirs else f"{ours:g} and {theirs:g}"
    if runs["rate_chosen"].any():
        return f"{length}at the learning rate{'' if ours == theirs else 's'} that validation data chose ({rates})"
    if schedules := runs["schedule"].dropna().tolist():
        return f"{length}on the schedule {schedules[0]} (up to {rates})"
    return f"{length}at learning rate {rates}"


def _within_margin(comparison: Comparison, units: Units) -> str:
    low, high = comparison.interval
    margin = units.margin_in_words(comparison.verdict.margin)
    if low <= 0 <= high:
        return f"Any difference is within the margin of {margin}."
    side = "ahead" if (low > 0) == units.scale.higher_is_better else "behind"
    return f"It is {side}, but within the margin of {margin}."


def _next_step(comparison: Comparison) -> str:
    verdict = comparison.verdict
    if math.isfinite(verdict.seeds_needed):
        return f"About {_roughly(verdict.seeds_needed)} seeds in all would settle it."
    if not verdict.difference.examples:
        return f"Even {MOST_SEEDS:,} seeds wouldn't settle it."
    examples = comparison.examples_needed
    remedy = f"at least {_roughly(examples)} examples, or a wider margin" if examples < math.inf else "a wider margin"
    opening = "No" if verdict.is_beyond_seeds else "If the difference stays this size, no"
    return (
        f"{opening} number of seeds can settle it: the test split of {comparison.runs['test_examples'].max():,} is "
        f"too small. It would take {remedy}."
    )


def _roughly(count: float) -> str:
    """Rounded up to two digits."""
    unit = 10 ** max(len(str(int(count))) - 2, 0)
    return f"{math.ceil(count / unit) * unit:,}"
