import pytest

import nlrelu_tf as nl
from nlrelu_tf.execution import dispatch, progress, runner
from nlrelu_tf.training.loop import train_run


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
    options["learning_rate"] = 0.01
    monkeypatch.setattr(runner.Runner, "measure", lambda *_: {"step_seconds": 1, "compile_seconds": 0})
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
