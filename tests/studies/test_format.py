"""Files of every released format must open, whole, in every later release. Never regenerate the fixtures."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import nlrelu_tf as nl

FORMAT1 = Path(__file__).parents[1] / "fixtures/format1"


@pytest.mark.parametrize(("kind", "runs"), [("compare", 6), ("tune", 3), ("reproduce", 1)])
def test_format_1_studies_open_whole_and_report(kind, runs):
    study = nl.load_study(shutil.copytree(FORMAT1 / kind, kind))
    stored = [json.loads(path.read_text())["content"] for path in Path(kind).glob("records/*")]
    assert (len(study.runs), study.pending, len(study.curves)) == (runs, 0, 3 * runs)
    assert dict(zip(study.runs["key"], study.runs["test_loss"], strict=True)) == {
        record["run"]["key"]: record["values"]["test_loss"] for record in stored
    }
    assert study.plan.command in study.report().read_text("utf-8").replace("&#39;", "'")


def test_format_1_findings():
    compared = nl.load_study(FORMAT1 / "compare")
    assert compared.verdicts()[["verdict", "interval"]].to_numpy().tolist() == [["inconclusive", "seeds only"]]
    assert "95% interval (seeds only)" in str(compared)
    assert nl.load_study(FORMAT1 / "tune").best_beta == 0.6
    assert nl.load_study(FORMAT1 / "reproduce").published_vs_measured()["measured_mean"][0] == pytest.approx(26.3889)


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
