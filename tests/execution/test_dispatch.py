import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cloudpickle
import keras
import pytest

import nlrelu_tf as nl
from nlrelu_tf.execution import dispatch, progress, runner, worker
from nlrelu_tf.training.loop import train_run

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


def test_estimates_and_progress_leave_out_what_a_checkpoint_holds(blobs, here, monkeypatch):
    def stop_at_nine_tenths(trainer, spec, checkpoint, report, interval):
        return train_run(trainer, spec, checkpoint, lambda steps: 1 / (steps <= 90), checkpoint_seconds=0)

    options = {"network": "mlp", "dataset": blobs, "steps": 100, "batch_size": 10, "out": "study", **here}
    monkeypatch.setattr(runner, "_measure", lambda *_: {"step_seconds": 1, "compile_seconds": 0})
    # Evaluating the 130 examples costs as much as 13 / 3 steps.
    assert nl.train(**options, dry_run=True).seconds == pytest.approx(100 + 13 / 3)
    with monkeypatch.context() as patch:
        patch.setattr(runner, "train_run", stop_at_nine_tenths)
        assert nl.train(**options).runs["status"][0] == "error"
    assert nl.train(**options, dry_run=True).seconds == pytest.approx(10 + 13 / 3)

    def poll_at_step_95(self, runs, checkpoint_path, on_wait, **_):
        (self.scratch / runs[0].spec.key).write_text("95")
        on_wait(runs)
        return []

    shares = []
    monkeypatch.setattr(dispatch.Dispatcher, "dispatch", poll_at_step_95)
    monkeypatch.setattr(progress.Reporter, "update", lambda self, share, *_: shares.append(share))
    nl.train(**options)
    assert shares == [pytest.approx(5 / (10 + 13 / 3))]
