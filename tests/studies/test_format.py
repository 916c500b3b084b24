"""Files of every released format must open, whole, in every later release. Never regenerate the fixtures."""

import html
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from packaging.version import Version

import nlrelu_tf as nl

FORMAT1, FORMAT2 = (Path(__file__).parents[1] / f"fixtures/format{number}" for number in (1, 2))


@pytest.mark.parametrize("fixtures", [FORMAT1, FORMAT2], ids=lambda path: path.name)
@pytest.mark.parametrize(("kind", "runs"), [("compare", 6), ("tune", 3), ("reproduce", 1)])
def test_studies_open_whole_and_report(fixtures, kind, runs):
    study = nl.load_study(shutil.copytree(fixtures / kind, kind))
    stored = [json.loads(path.read_bytes())["content"] for path in Path(kind).glob("records/*.json")]
    assert (len(study.runs), study.pending, len(study.curves)) == (runs, 0, 3 * runs)
    assert pd.concat([study.runs, study.rate_search]).set_index("key")["test_loss"].to_dict() == {
        record["run"]["key"]: record["values"]["test_loss"] for record in stored
    }
    assert study.plan.command in html.unescape(study.report().read_text("utf-8"))


def test_format_2_findings():
    compared = nl.load_study(FORMAT2 / "compare")
    verdict = compared.verdicts().iloc[0]
    assert (compared.scale.name, len(compared.rate_search), verdict.interval) == ("rmse", 9, "seeds and examples")
    assert verdict.difference == pytest.approx(11.385531)
    assert nl.load_study(FORMAT2 / "tune").best_beta == 1.2


def test_the_same_spec_keeps_its_key():
    shutil.copytree(FORMAT2 / "tune", "tune")
    options = {"betas": [0.6, 1.2], "seeds": 1, "steps": 3, "learning_rate": 0.01}
    assert nl.tune_beta(**options, out="tune", dry_run=True).runs["done"].all()


def test_format_1_findings():
    compared = nl.load_study(FORMAT1 / "compare")
    assert compared.verdicts()[["verdict", "interval"]].to_numpy().tolist() == [["inconclusive", "seeds only"]]
    assert "95% interval (seeds only)" in str(compared)
    assert nl.load_study(FORMAT1 / "tune").best_beta == 0.6
    assert nl.load_study(FORMAT1 / "reproduce").published_vs_measured()["measured_mean"][0] == pytest.approx(26.3889)


@pytest.mark.skipif(Version(keras.version()) < Version("3.16"), reason="Keras can't read what a later Keras saved")
def test_a_format_1_model_with_every_layer_of_ours():
    model = keras.saving.load_model(FORMAT1 / "model.keras")
    np.testing.assert_allclose(model(np.arange(4.0).reshape(1, 2, 2, 1)), [[1.4138014, -4.6451259]], rtol=1e-5)


def test_a_later_format_is_refused_and_left_alone():
    plan = Path(shutil.copytree(FORMAT1 / "compare", "study"), "study.json")
    plan.write_text('{"format": 3}')
    for call in (lambda: nl.load_study("study"), lambda: nl.compare(out="study")):
        with pytest.raises(ValueError, match="later version"):
            call()
    assert plan.read_text() == '{"format": 3}'
