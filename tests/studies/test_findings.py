"""What a study says, from made-up results in a real store."""

import json
import re
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nlrelu_tf as nl
from nlrelu_tf.reports.units import Units
from nlrelu_tf.studies.plan import Plan
from nlrelu_tf.studies.store import Store
from nlrelu_tf.tasks.scale import Scale
from nlrelu_tf.training.result import RunResult


@pytest.fixture(autouse=True)
def _without_syncing(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


def runs(variant, scores, val=None, spread=0.0, examples=1000, status="ok", values=None, **columns):
    """A run per score. Its examples' contributions differ from it by `spread`, alike in every seed."""
    name, _, beta = variant.partition(":")
    pattern = spread * np.resize([1, -1], examples)
    for seed, score in enumerate(scores):
        row = {
            **{"network": "mlp", "dataset": "made up", "activation": name, "beta": float(beta) if beta else None},
            **{"variant": variant, "learning_rate": 0.001, "seed": seed, "fold": 0, "steps": 1300},
            **{"val_examples": examples, "test_examples": examples, **columns},
        }
        splits = {"val": score if val is None else val[seed], "test": score}
        yield row, status if isinstance(status, str) else status[seed], splits, pattern, values or {}


def study(*groups, metric="accuracy", kind="compare", **details):
    store, rows = Store(Path("study")), []
    for row, status, splits, pattern, extra in (run for group in groups for run in group):
        rows.append({**row, "key": f"{len(rows):08x}"})
        values = {f"{split}_{metric}": score for split, score in splits.items()}
        steps = [100 * point for point in range(1, 3 + row["seed"] * row.get("until_flat", 0))]
        curve = {
            "step": steps,
            "val_loss": [row["seed"] + 1 / step for step in steps],
            f"val_{metric}": [splits["val"]] * len(steps),
        }
        examples = {split: score + pattern for split, score in splits.items()}
        result = RunResult(
            status, {"val_loss": 1, "seconds": 2, "latency_seconds": 3e-6, **values, **extra}, curve, examples
        )
        store.write_result(rows[-1], RunResult.failure("Lost") if status == "error" else result)
    pairs = [[name, "relu"] for name in dict.fromkeys(row["variant"] for row in rows) if name != "relu"]
    store.write_plan(
        Plan(kind, "Title", "", details={"metric": asdict(Scale.of(metric)), "pairs": pairs, **details}, rows=rows)
    )
    return nl.load_study("study")


def relu(**options):
    return runs("relu", [0.9] * 3, **options)


def test_a_lower_error_is_better_in_every_table_figure_and_sentence():
    found = study(runs("relu", [55, 55, 55]), runs("nlrelu", [50, 50.2, 49.8]), metric="rmse")
    assert list(found.verdicts().iloc[0][["verdict", "difference", "margin"]]) == ["better", -5, 1]
    assert "nlrelu is better than relu after 1,300 steps at learning rate 0.001: -5.00 in test RMSE" in str(found)
    assert "50.00 ± 0.20" in str(found)
    assert not re.search(r"accuracy|points|\(%\)", str(found))
    assert found.plot("differences").axes[0].get_xlabel() == "Difference in test RMSE; lower is better"
    assert [axes.get_ylabel() for axes in found.plot().axes] == ["Validation loss", "Validation RMSE"]
    assert list(found.best_run()[["variant", "seed"]]) == ["nlrelu", 2]


def test_a_narrow_and_a_wide_interval_are_told_apart():
    narrow = study(relu(examples=10_000), runs("nlrelu", [0.8971, 0.8985, 0.8999], examples=10_000))
    assert "is equivalent to relu" in str(narrow)
    assert ("[-0.50, +0.20]" in str(narrow), narrow.is_settled) == (True, True)
    wide = study(relu(), runs("nlrelu", [0.8076, 0.839, 0.8704]))
    assert "[-13.90, +1.70], 3 seeds. About 5 seeds in all would settle it." in str(wide)
    assert not wide.is_settled


def test_a_test_split_that_is_too_small_is_named():
    found = study(relu(examples=200), runs("nlrelu", [0.905] * 3, spread=0.2, examples=200))
    assert "No number of seeds can settle it: the test split of 200 is too small. It would take at least 6," in str(
        found
    )
    assert (found.is_settled, json.loads(found.to_json())["verdicts"][0]["seeds_needed"]) == (True, None)


def test_a_stated_margin_is_obeyed_and_named():
    found = study(relu(), runs("nlrelu", [0.92] * 3), margin=0.05)
    assert "It is ahead, but within the margin of 5 points." in str(found)
    assert "is 5 points (as stated)" in str(found)


def test_more_comparisons_and_more_looks_widen_the_interval_that_is_printed():
    def high(*others, **details):
        found = study(relu(), runs("nlrelu", [0.92, 0.925, 0.93]), *others, **details)
        assert f"{100 * found.verdicts()['ci_high'][0]:+.2f}]" in str(found)
        return found.verdicts()["ci_high"][0]

    assert high() < high(runs("elu", [0.9] * 3)) == high(looks=[3, 9]) < high(runs("elu", [0.9] * 3), looks=[3, 9])


@given(st.sampled_from([0, 0.01, -0.01]), st.floats(-1e-4, 1e-4), st.floats(1e-6, 0.1), st.booleans(), st.booleans())
def test_rounding_never_moves_an_end_onto_or_across_0_or_the_margin(edge, offset, width, is_low, percent):
    end = edge + round(offset, 10)
    ends = (end, end + width) if is_low else (end - width, end)
    units = Units(Scale("m", "m", True, percent))
    printed = units.difference(sum(ends) / 2, *ends, 0.01)[1].strip("[]").split(",")
    for text, exact in zip(printed, ends, strict=True):
        for limit in (0, 0.01, -0.01):
            assert np.sign(float(text) - limit * units.factor) == np.sign(exact - limit)


def test_there_is_no_verdict_when_nothing_learned():
    found = study(runs("relu", [0.1] * 3, status="diverged"), runs("nlrelu", [0.12] * 3, status="not_converged"))
    assert "No verdict on nlrelu against relu: no run of either side learned." in str(found)
    assert found.verdicts()[["ci_low", "ci_high", "p_value"]].isna().all(axis=None)
    assert (found.is_settled, found.best_run()) == (True, None)
    one_side = study(runs("relu", [0.1] * 3, status="diverged"), runs("nlrelu", [0.9] * 3))
    assert one_side.verdicts()["verdict"][0] == "better"


def test_errors_are_not_scored_and_failures_are_counted():
    found = study(relu(), runs("nlrelu", [0.1, 0.9, 0.9], status=["diverged", "ok", "error"]))
    row = found.verdicts().iloc[0]
    assert (row.verdict, row.seeds, row.failed, row.difference) == ("no verdict", 2, 1, pytest.approx(-0.4))
    assert not found.is_settled


@pytest.mark.parametrize(
    ("columns", "said"),
    [
        ({}, "after 1,300 steps at learning rate 0.001.*3 of 6 runs were still learning, so a longer"),
        ({"until_flat": True}, "relu at learning rate 0.001.*still learning at the cap of 1,300 steps"),
        ({"schedule": "CosineDecay"}, r"on the schedule CosineDecay \(up to 0.001\)"),
    ],
)
def test_the_sentence_names_what_the_verdict_is_about(columns, said):
    assert re.search(
        said, str(study(relu(**columns), runs("nlrelu", [0.8] * 3, values={"still_learning": True}, **columns)))
    )


def test_trials_of_a_rate_search_are_shown_apart_and_never_scored():
    trials = [
        runs("nlrelu", [score], learning_rate=rate, role="rate_search") for rate, score in ((0.01, 0.99), (1, 0.2))
    ]
    found = study(*trials, relu(rate_chosen=True), runs("nlrelu", [0.8] * 3, learning_rate=0.01, rate_chosen=True))
    assert (len(found.runs), len(found.rate_search), found.verdicts()["difference"][0]) == (6, 2, pytest.approx(-0.1))
    assert "at the learning rates that validation data chose (0.01 and 0.001)" in str(found)
    assert found.document().appendix[0].rows[1:] == [["0.01", "99.00 (chosen)"], ["1", "20.00"]]


def test_a_stated_sweep_is_chosen_on_validation_data_in_the_metrics_direction():
    sweep = [
        runs("nlrelu", [test] * 3, [val] * 3, learning_rate=rate) for rate, val, test in ((0.1, 2, 0.1), (0.2, 1, 3))
    ]
    assert study(relu(), *sweep, metric="mae").verdicts()["difference"][0] == pytest.approx(2.1)


def test_the_best_run_ignores_the_test_split():
    found = study(runs("relu", [0.99] * 3, [0.8, 0.8, 0.9]), runs("nlrelu", [0.5, 0.1, 0.5], [0.85, 0.86, 0.85]))
    pd.testing.assert_series_equal(found.best_run(), found.runs.iloc[4])


def test_betas_that_tie_are_a_tie():
    tied = [runs("nlrelu:0.6", [0.91, 0.92, 0.93]), runs("nlrelu:0.8", [0.93, 0.91, 0.92], values={"val_loss": 0.5})]
    found = study(relu(), *tied, runs("nlrelu:1", [0.5] * 3), kind="tune")
    assert (found.tied_betas, found.best_beta, found.beta_range) == ((0.6, 0.8), 0.8, (0.6, 0.8))
    assert "β = 0.6 and 0.8 tie" in str(found)
    assert not re.search("The best β|beyond", str(found))
    assert found.validation_scores() == pytest.approx({0.6: 0.92, 0.8: 0.92, 1: 0.5})


@pytest.mark.parametrize(("spread", "expected"), [(0, (1, 1)), (0.5, (1, 2))])
def test_the_range_of_beta_counts_the_sample_of_validation_examples(spread, expected):
    betas = [runs("nlrelu:1", [0.92] * 3), runs("nlrelu:2", [0.9] * 3, spread=spread)]
    found = study(runs("gelu", [0.8] * 3), *betas, kind="tune", baseline="gelu")
    assert (found.beta_range, list(found.verdicts().iloc[0][:3])) == (expected, ["nlrelu:1", "gelu", "better"])


@pytest.mark.parametrize(
    ("kind", "rival"), [("tune", {"variant": "nlrelu:2"}), ("compare", {"variant": "nlrelu:1", "learning_rate": 1})]
)
def test_seeds_that_the_test_split_asked_for_choose_nothing(kind, rival):
    early, late = runs("nlrelu:1", [0.8] * 6), runs(scores=[0.7] * 3 + [0.99] * 3, **rival)
    row = study(runs("relu", [0.9] * 6), early, late, kind=kind, looks=[3, 6]).verdicts().iloc[0]
    assert (row.difference, row.seeds) == (pytest.approx(-0.1), 6)


def test_a_beta_that_diverged_never_wins():
    unstable = runs("nlrelu:2", [0.99, 0.99, 0.1], status=["ok", "ok", "diverged"])
    assert study(relu(), runs("nlrelu:1", [0.3] * 3), unstable, kind="tune").best_beta == 1


def test_folds_pool_their_validation_examples_and_share_their_test_examples():
    def found(folds):
        levels = (("relu", 0.9, 0), ("nlrelu:1", 0.92, 0.5), ("nlrelu:2", 0.9, 0))
        groups = [
            runs(name, [score] * 3, spread=spread, fold=fold) for name, score, spread in levels for fold in range(folds)
        ]
        return study(*groups, kind="tune")

    one, four = found(1).verdicts(), found(4).verdicts()
    pd.testing.assert_frame_equal(one, four)
    assert (found(1).beta_range, found(4).beta_range) == ((1, 2), (1, 1))


@given(
    st.sampled_from(["compare", "tune"]),
    st.sampled_from(["accuracy", "loss"]),
    st.lists(st.sampled_from(["ok", "ok", "not_converged", "diverged", "error"]), min_size=9, max_size=9),
    st.sets(st.integers(0, 8)),
)
def test_a_study_reads_in_any_state(kind, metric, statuses, missing):
    names = ["relu", "nlrelu:1", "nlrelu:2"]
    study(
        *(runs(name, [0.5, 0.6, 0.7], status=statuses[at::3]) for at, name in enumerate(names)),
        kind=kind,
        metric=metric,
    )
    for number in missing:
        Path(f"study/records/{number:08x}.json").unlink()
    found = nl.load_study("study")
    assert not re.search(r"\b(nan|inf|None)\b", str(found))
    assert json.loads(found.to_json())["pending"] == len(missing)
    assert found.best_run() is None or found.best_run()["status"] == "ok"


def test_a_mean_curve_ends_where_its_first_run_does():
    line, tails = study(relu(until_flat=True)).plot().axes[0].lines
    assert (list(line.get_xdata()), np.nanmax(tails.get_xdata())) == ([100, 200], 400)


def test_the_report_opens_with_the_differences_and_gives_the_costs():
    page = study(relu(), runs("nlrelu", [0.8] * 3)).report().read_text("utf-8")
    parts = [
        "<h1>",
        "Each difference",
        "is worse than",
        "Training time (s)",
        "Inference (µs an example)",
        "Learning curves",
    ]
    assert sorted(parts, key=page.index) == parts


def test_tensorboard_reads_the_curves_and_settings_once_however_often_they_are_written():
    from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer
    from tensorboard.plugins.hparams import metadata

    found = study(relu(), runs("../nlrelu", [0.5] * 3))
    found.write_tensorboard()
    logs = EventMultiplexer().AddRunsFromDirectory(str(found.write_tensorboard())).Reload()
    assert len(logs.Runs()) == 6
    run = logs.GetAccumulator("_nlrelu-seed0-00000003")
    assert [(event.step, event.value) for event in run.Scalars("val_accuracy")] == [(100, 0.5), (200, 0.5)]
    assert run.Scalars("final/test_accuracy")[0].value == 0.5
    start = metadata.parse_session_start_info_plugin_data(*run.PluginTagToContent("hparams").values())
    assert start.hparams["learning_rate"].number_value == 0.001


def test_opening_and_reporting_import_nothing_heavy():
    study(relu(), runs("nlrelu", [0.8] * 3))
    code = "import sys, nlrelu_tf as nl; nl.load_study('study').report(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"tensorflow", "keras", "sklearn", "scipy.stats"}.isdisjoint(modules)
