import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import nlrelu_tf as nl
from nlrelu_tf.machine import core_count

pytestmark = pytest.mark.notebook
ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def _like_the_repository(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "experiments/results", tmp_path / "experiments/results")
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")


def execute(notebook):
    """Every output, from a new kernel."""
    NotebookClient(notebook, timeout=600).execute()
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def printed(outputs):
    return "".join(output.get("text", "") for output in outputs)


@pytest.mark.parametrize("name", ["1_the_activation", "2_beta_sensitivity", "4_the_papers"])
def test_runs_and_shows_a_figure(name):
    outputs = execute(nbformat.read(ROOT / f"notebooks/{name}.ipynb", 4))
    assert any("image/png" in output.get("data", ()) for output in outputs)


def test_own_model_trains_on_workers_once_and_again_only_after_a_change():
    notebook = nbformat.read(ROOT / "notebooks/3_your_own_model.ipynb", 4)
    outputs = execute(notebook)
    assert f"10 to train on {min(core_count(), 10)} worker(s)" in printed(outputs)
    assert any("<progress" in output.get("data", {}).get("text/html", "") for output in outputs)
    assert set(nl.load_study("runs/own-digits").runs["status"]) == {"ok"}

    define, compare = notebook.cells[1].source, notebook.cells[3].source
    fewer = compare.replace("seeds=5", "seeds=1, baseline='nlrelu'").replace('"relu", ', "")
    sources = [
        define,
        compare,
        "y = np.append((y[0] + 1) % 10, y[1:])",
        fewer,
        define.replace("Dense(64)", "Dense(65)"),
        fewer,
    ]
    notebook.cells = [nbformat.v4.new_code_cell(source) for source in sources]
    told = printed(execute(notebook))
    assert (told.count("10 already stored, 0 to train"), told.count("0 already stored, 1 to train")) == (1, 2)


def test_fine_tuning_keeps_the_backbone_and_ships_the_winner():
    told = printed(execute(nbformat.read(ROOT / "notebooks/5_fine_tuning.ipynb", 4)))
    assert "Replaces 3 gelu (expand, features, head)" in told
    assert "Left 2 gelu (expand, features): in a frozen part" in told
    study = nl.load_study("runs/fine-tuned")
    assert set(study.runs["variant"]) == {"gelu", "nlrelu", "relu"}
    assert study.runs["test_accuracy"].min() > 0.8
    assert f"{study.best_run()['test_accuracy']:.1%} of the test digits are right" in told
