"""Planning and judging at the papers' full size, on made-up results."""

from pathlib import Path

import numpy as np
import pytest

import nlrelu_tf as nl
from nlrelu_tf.execution import dispatch, planned
from nlrelu_tf.execution.worker import Reply
from nlrelu_tf.models.size import Size
from nlrelu_tf.papers import reproduce
from nlrelu_tf.papers.published import in_run_terms, published, setting_of
from nlrelu_tf.papers.reproduction import PAPERS
from nlrelu_tf.training.result import RunResult

METRICS = [f"{split}_{name}" for split in ("train", "val", "test") for name in ("loss", "accuracy")]
RUNS_AND_STEPS = {
    "liu2019": {
        "table1": (480, {30_000, 10_000}),
        "table2": (320, {6_000, 60_000}),
        "table3": (80, {50_830}),
        "table4": (360, {50_830}),
        "figure1": (0, set()),
        "figure2": (0, set()),
        "figure3": (0, set()),
        "figure4": (260, {10_000, 5_400}),
        "figure5": (80, {54_000}),
        "loss-check": (480, {30_000, 10_000}),
    },
    "pedamonti2018": {
        **dict.fromkeys(["table1", "table2", "table3", "table4"], (24, {100_000})),
        **dict.fromkeys(["table5", "table6"], (28, {50_000})),
        "table7": (14, {50_000}),
        **dict.fromkeys(["figure1", "figure2"], (4, {100_000})),
        **dict.fromkeys(["figure3", "figure4"], (3, {100_000})),
        "figure5": (4, {50_000}),
        "figure6": (2, {50_000}),
    },
}


def made_up(row, generator):
    """The published figure with a little noise, or 90% where there is none."""
    values = {name: 0.9 if name.endswith("accuracy") else 0.1 for name in METRICS}
    cells = PRINTED.get(setting_of(row), [])
    for cell in cells:
        values[cell["column"]] = np.nan_to_num(cell["mean"], nan=10) / (100 if cell["metric"] == "accuracy" else 1)
    values = {name: value * generator.normal(1, 2e-4) for name, value in values.items()}
    health = dict.fromkeys(
        ["bias_shift", "variance_spread"], generator.normal(1 if row["activation"] == "relu" else 0.5, 0.1)
    )
    health["dead_fraction"] = generator.normal(0.1 if row["activation"] == "relu" else 0.5, 0.01)
    status = "not_converged" if any(cell["status"] == "not_converged" for cell in cells) else "ok"
    curve = {"step": [1, 2], "epoch": [1, 2], **{name: [0.5, 0.5] for name in METRICS[:4]}}
    examples = {split: np.full(4, values[f"{split}_accuracy"]) for split in ("val", "test")}
    return RunResult(status, {**values, **health, "seconds": 1.0}, curve, examples)


PRINTED = {}
for _cell in in_run_terms(published()).to_dict("records"):
    PRINTED.setdefault(setting_of(_cell), []).append(_cell)


@pytest.fixture(scope="module")
def full_size_data():
    def blank(name):
        shape, size, validation = reproduce._DATA_SIZES[name]
        x, y = np.zeros((size, 1, 1, shape[2]), "uint8"), np.arange(size, dtype="int32") % 10
        return nl.Dataset(name, x, y, x[:10_000], y[:10_000], tuple("0123456789"), validation)

    return {name: blank(name) for name in reproduce._DATA_SIZES}


@pytest.fixture(autouse=True)
def _without_training(monkeypatch, full_size_data):
    generator = np.random.default_rng(0)

    def finish(self, runs, *_, only_measure=False, **__):
        timing = RunResult("ok", {"step_seconds": 1, "compile_seconds": 1, "memory": 1})
        return ((run, timing if only_measure else made_up(run.row(), generator), Reply(None)) for run in runs)

    monkeypatch.setattr(dispatch.Dispatcher, "dispatch", finish)
    monkeypatch.setattr(reproduce, "load_data", lambda name, options: full_size_data[name])
    monkeypatch.setattr(planned, "measure_network", lambda *_: Size(1, 1, 1, 1))
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


@pytest.mark.parametrize(("paper", "item"), [(paper, item) for paper in PAPERS for item in PAPERS[paper].items])
def test_a_dry_run_gives_exactly_the_protocol(paper, item):
    runs, (count, steps) = nl.reproduce(paper, [item], dry_run=True).runs, RUNS_AND_STEPS[paper][item]
    assert (len(runs), set(runs.get("steps", ()))) == (count, steps)
    if count:
        whole = paper == "liu2019" and item not in ("figure4", "figure5")
        assert (set(runs["optimizer"]), (runs["val_examples"] == 0).all()) == (
            {"adam" if paper == "liu2019" else "sgd"},
            whole,
        )


def test_items_share_runs():
    assert len(nl.reproduce("pedamonti2018", dry_run=True).runs) == 24 + 28 + 14
    assert len(nl.reproduce("liu2019", "table1,loss-check", dry_run=True).runs) == 480 + 240


@pytest.mark.parametrize(
    ("paper", "seeds", "claims"),
    [
        ("liu2019", None, ["supported"] * 5 + ["inconclusive", "supported", "supported", "contradicted"]),
        ("pedamonti2018", 3, ["inconclusive", "supported", "supported", "inconclusive"]),
    ],
)
def test_every_published_row_belongs_to_an_item_and_every_item_is_drawn(paper, seeds, claims):
    study = nl.reproduce(paper, seeds=seeds, out="study", verbose=False)
    beside, printed = study.published_vs_measured(), published().query("paper == @paper").reset_index(drop=True)
    assert beside[printed.columns].equals(printed)
    assert set(beside["agreement"]) == {"agrees"}
    assert list(study.claims()["status"]) == claims
    assert {path.stem for path in Path("study").glob("[tf]*/*")} >= set(PAPERS[paper].items)
    assert "Less than" not in str(study)
    assert len(study.verdicts()) > 0
    assert len(study.summary()) > 0


def test_the_gains_follow_from_the_published_tables():
    evidence = nl.reproduce("liu2019", "table1,table2,table4", activations="relu,nlrelu", seeds=1).claims()["evidence"]
    assert [text[-5:-1] for text in evidence[:3]] == ["0.16", "2.04", "1.35"]


def test_the_report_pairs_nlrelu_with_relu_in_each_setting():
    study = nl.reproduce("liu2019", "table3,table4", networks="resnet50", seeds=3, out="study")
    # Table 3 has NLReLU at B and at ABC too, with another β and no ReLU beside it.
    assert study.verdicts()[["activation", "baseline", "seeds"]].to_numpy().tolist() == [
        ["nlrelu (positions B)", "relu (positions B)", 3]
    ]
    accuracy = study.runs.query("items == 'table4' and positions == 'B'").groupby("activation")["test_accuracy"].mean()
    assert study.verdicts()["difference"][0] == pytest.approx(accuracy["nlrelu"] - accuracy["relu"])
    assert "3 of 10 seeds" in Path("study/tables/verdicts.md").read_text()


@pytest.mark.parametrize(("paper", "item"), [("liu2019", "figure3"), ("pedamonti2018", "table7")])
def test_items_without_relu_have_no_verdicts(paper, item):
    study = nl.reproduce(paper, item, out="study")
    assert (len(study.verdicts()), Path("study/tables/verdicts.md").exists()) == (0, False)


def test_failures_name_the_settings_that_tell_them_apart():
    study = nl.reproduce("liu2019", "loss-check", networks="lenet5", activations="relu", seeds=1)
    failures = study.document().failures.cells
    assert (list(failures["Loss"]), "Fold" in failures) == (["logits", "unguarded"], False)
    assert "in brackets" not in str(study)


def test_a_cut_down_study_is_labelled_and_gets_no_agreement():
    study = nl.reproduce(
        "liu2019", ["table1", "figure4"], networks="Alex-Net", learning_rates=[1e-4], seeds=2, fraction=0.1
    )
    label = "10% of the training steps; 2 of 10 seeds; only the networks alexnet; only the learning rates 0.0001"
    document = study.document()
    assert all(label in text for text in [*(table.caption for table in document.tables), document.charts[0].note])
    assert (set(study.published_vs_measured()["agreement"]), set(study.runs["protocol"])) == ({""}, {"reduced"})
    assert set(study.claims()["status"]) == {"inconclusive", "not run"}


def test_a_figure_far_from_the_published_one_differs(monkeypatch):
    shifted = [
        {**cell, "mean": cell["mean"] - 0.6}
        for cell in PRINTED["mnist", "mlp", "relu", None, 0.1, 2, "glorot_uniform", None]
    ]
    monkeypatch.setitem(PRINTED, ("mnist", "mlp", "relu", None, 0.1, 2, "glorot_uniform", None), shifted)
    beside = nl.reproduce("pedamonti2018", "table4", activations="relu").published_vs_measured()
    assert list(beside["agreement"]) == ["agrees", "agrees", "differs", "agrees"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"items": ["table9"]}, "item must be one of"),
        ({"fraction": 2}, "at most 1"),
        ({"items": ["table1"], "networks": "vgg16"}, "network must be one of simplecnn"),
        ({"items": ["table1"], "networks": "alexnet", "learning_rates": "0.01"}, "No run of liu2019 table1"),
    ],
)
def test_bad_selections(options, cause):
    with pytest.raises(ValueError, match=cause):
        nl.reproduce("liu2019", **options)
