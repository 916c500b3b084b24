import pydoc
import subprocess
import sys
from pathlib import Path

import pytest

import nlrelu_tf as nl
from nlrelu_tf.studies.options import CompareOptions, declared


def test_help_shows_every_option_with_its_type_and_meaning():
    page = " ".join(pydoc.render_doc(nl.compare, renderer=pydoc.plaintext).split())
    assert "batch_size: int | None = None" in page
    assert all(f"{name}: {about.text}" in page for name, (_, about) in declared(CompareOptions).items())


def test_a_misspelt_option_is_named():
    with pytest.raises(TypeError, match="Did you mean 'epochs'"):
        nl.compare(epoch=3)


@pytest.mark.slow
def test_a_users_type_checker_knows_the_results_and_the_options():
    pytest.importorskip("mypy")
    Path("script.py").write_text(
        "import nlrelu_tf as nl\n"
        "nl.compare(epochs=3, seeds='auto').verdicts()\n"
        "nl.tune_beta(folds=3).best_beta\n"
        "nl.train(dry_run=True).seconds\n"
        "nl.compare(epochs='three')\n"
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--ignore-missing-imports", "script.py"]
    found = subprocess.run(command, env={"MYPYPATH": str(Path(nl.__file__).parents[1])}, capture_output=True, text=True)
    assert {line.split(":")[1] for line in found.stdout.splitlines() if ": error" in line} == {"5"}
