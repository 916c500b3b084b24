import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cloudpickle
import keras
import pytest

import nlrelu_tf as nl
from nlrelu_tf.studies import progress, worker

pytestmark = pytest.mark.usefixtures("no_report")


class FarAway(ThreadPoolExecutor):
    """A worker that sees none of the caller's folders, and is replaced after its third job."""

    def __init__(self):
        super().__init__(1)
        self.carried_data = []

    def submit(self, function, job, dataset):
        self.carried_data.append(dataset is not None)
        if len(self.carried_data) == 4:
            worker.release_memory()
        unseen = Path(os.devnull)
        job = dataclasses.replace(cloudpickle.loads(job), scratch=unseen, checkpoint=unseen / "run.npz")
        return super().submit(function, job, dataset)


def test_data_goes_once_to_each_worker_and_no_disk_is_shared(blobs, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("NLRELU_CHECKPOINT_SECONDS", "0")
    with FarAway() as executor:
        study = nl.compare("mlp", blobs, ["relu"], seeds=5, steps=10, executor=executor)
    assert (set(study.runs["status"]), executor.carried_data) == ({"ok"}, [True, False, False, False, True, False])
    assert [list(folder.iterdir()) for folder in tmp_path.glob(".cache/nlrelu-tf")] == [[]]


def test_a_worker_that_always_dies_gives_an_error_row_after_one_retry(blobs, tmp_path):
    caller, deaths = os.getpid(), str(tmp_path / "deaths")

    class Fatal(keras.layers.Layer):
        def call(self, x):
            if os.getpid() != caller:
                with Path(deaths).open("a") as file:
                    file.write("x")
                os._exit(1)
            return x

    model = keras.Sequential([keras.Input((64,)), keras.layers.ReLU(), Fatal(), keras.layers.Dense(3)])
    run = nl.compare(model, blobs, ["relu"], seeds=1).runs.iloc[0]
    assert (run["status"], "lost twice" in run["error"], Path(deaths).read_text()) == ("error", True, "xx")


def test_a_terminal_gets_a_bar_with_the_time_left(monkeypatch, capsys):
    clock = iter([0, 10, 20, 20])
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    reporter = progress.Reporter(verbose=True)
    reporter.update(0.1, 0, 4)
    reporter.update(0.3, 1, 4)
    reporter.stop()
    assert "1/4 runs, about 35 s left" in capsys.readouterr().err
