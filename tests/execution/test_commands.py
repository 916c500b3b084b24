"""The `nlrelu` command in real processes, with nothing that Windows lacks."""

import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import psutil
import pytest

import nlrelu_tf as nl

pytestmark = pytest.mark.slow
COMMAND = [sys.executable, "-m", "nlrelu_tf"]
# As a redirected command on a Western Windows has it.
CODE_PAGE = {"PYTHONIOENCODING": "cp1252"}


def nlrelu(*arguments):
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, env=os.environ | CODE_PAGE)
    output = (done.stdout + done.stderr).decode()
    assert done.returncode == 0, output
    return output


def test_tune_prints_into_a_pipe_and_saves_its_winner():
    output = nlrelu("tune", "--betas=0.8,1", "--seeds=1", "--steps=30", "--learning-rate=0.01", "--save=best.keras")
    assert "β" in output and "Traceback" not in output
    assert any(isinstance(layer, nl.NLReLU) for layer in keras.saving.load_model("best.keras").layers)


def test_a_killed_comparison_resumes_on_shared_data(wait_for, assert_all_end, digits):
    # Over a megabyte, so that the workers map it.
    np.savez("data.npz", x_train=np.tile(digits.x, 4).astype("float32"), y_train=digits.y)
    arguments = ["compare", "--dataset=data.npz", "--seeds=3", "--steps=300", "--learning-rate=0.001", "--out=study"]
    with psutil.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as command:
        wait_for(lambda: list(Path("study").glob("records/*.json")) or command.poll() is not None)
        children = [child.pid for child in command.children(recursive=True)]
        command.kill()
    assert_all_end(children)
    stored = len(list(Path("study").glob("records/*.json")))
    assert 0 < stored < 6 and f"{stored} already stored" in nlrelu(*arguments)
    assert list(nl.load_study("study").runs["status"]) == ["ok"] * 6 and Path("study/report.html").exists()
