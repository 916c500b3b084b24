"""Real processes, really killed."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import nlrelu_tf as nl
from nlrelu_tf.execution import progress, scratch

MODEL = """
import keras

class Halve(keras.layers.Layer):
    def call(self, x):
        return x / 2

def build():
    hidden = [keras.layers.Dense(64), keras.layers.BatchNormalization(), keras.layers.ReLU(), keras.layers.Dropout(0.3)]
    return keras.Sequential([keras.Input((64,)), *hidden, Halve(), keras.layers.Dense(10)])
"""
OPTIONS = {
    **{"network": "own:build", "activations": "relu", "seeds": 3, "workers": 2},
    **{"steps": 1000, "batch_size": 647, "learning_rate": 0.001},
}
COMMAND = ["-m", "nlrelu_tf", "compare", *(f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items())]
needs_signals = pytest.mark.skipif(os.name == "nt", reason="Windows has no process groups to signal")


@pytest.fixture
def start(tmp_path, monkeypatch):
    Path("own.py").write_text(MODEL)
    Path("temporary").mkdir()
    monkeypatch.setenv("NLRELU_CHECKPOINT_SECONDS", "0.05")
    processes = []

    def start(*arguments, **variables):
        environment = {**os.environ, "TMPDIR": str(tmp_path / "temporary"), **variables}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
        # If the tests run as a shell's background job, they ignore Ctrl-C, and a child would inherit that.
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        processes.append(psutil.Popen([sys.executable, *arguments], env=environment, start_new_session=True, **pipes))
        signal.signal(signal.SIGINT, before)
        return processes[-1]

    yield start
    sys.modules.pop("own", None)
    for process in processes:
        if process.poll() is None:
            process.kill()
        process.wait()
        process.stdout.close()


def records():
    return {path.name: path.stat().st_mtime_ns for path in Path("study").glob("records/*.json")}


def checkpoints():
    return {path: path.stat().st_mtime_ns for path in Path("study").glob("checkpoints/*.npz")}


def descendants(process):
    return [child.pid for child in process.children(recursive=True)]


def numbers(study):
    columns = ["seed", "status", "train_loss", "val_loss", "test_loss"]
    return study.runs[columns].to_numpy().tolist(), study.curves["val_loss"].tolist()


@needs_signals
def test_kills_and_ctrl_c_change_nothing(start, wait_for, assert_all_end):
    # A script with no `__main__` guard.
    Path("script.py").write_text(f"import nlrelu_tf as nl\nnl.compare(**{OPTIONS}, out='study')")
    command = start("script.py")
    wait_for(checkpoints)
    children = descendants(command)
    command.kill()
    command.wait()
    assert_all_end(children)
    assert nl.load_study("study").pending == 3
    (lock,) = Path("temporary").glob("nlrelu-*/in-use-by-a-study")
    os.utime(lock, (0, 0))
    # What a kill in the middle of writing a checkpoint leaves.
    Path(f"{next(iter(checkpoints()))}.1.partial").write_bytes(b"PK half")

    command = start(*COMMAND, "--out=study")
    wait_for(records)
    with pytest.raises(ValueError, match="Another command is running"):
        nl.compare(**OPTIONS, out="study")
    children = descendants(command)
    os.killpg(command.pid, signal.SIGINT)
    output = command.communicate()[0]
    assert not any(noise in output for noise in ("\x1b", "WARNING", "oneDNN", "Traceback"))
    assert_all_end(children)
    assert (command.returncode, list(Path("temporary").glob("nlrelu-*"))) == (130, [])

    stored, stale = records(), checkpoints()
    with ThreadPoolExecutor(1) as thread:
        resumed = thread.submit(nl.compare, **OPTIONS, out="study")
        wait_for(lambda: checkpoints().items() - stale.items() or resumed.done())
        starters = [child for child in psutil.Process().children() if "process_main" in " ".join(child.cmdline())]
        workers = [worker for starter in starters for worker in starter.children() or [starter]]
        for worker in workers:
            worker.kill()
    assert workers
    assert numbers(resumed.result()) == numbers(nl.compare(**OPTIONS, out="uninterrupted"))
    assert stored.items() <= records().items()
    assert not any(Path("study/checkpoints").iterdir())


@needs_signals
def test_ctrl_c_while_the_workers_start_is_quiet(start, wait_for, assert_all_end):
    command = start(*COMMAND)
    children = wait_for(lambda: descendants(command))
    os.killpg(command.pid, signal.SIGINT)
    assert (command.communicate()[0].strip(), command.returncode) == ("", 130)
    assert_all_end(children)


@needs_signals
def test_sigterm_leaves_no_worker_and_no_temporary_folder(traces, tmp_path, monkeypatch, assert_all_end):
    def terminate(*_):
        assert list(tmp_path.glob("nlrelu-*")) and signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        if traces.lines:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(progress.Reporter, "update", terminate)
    with pytest.raises(SystemExit, match="143"):
        traces.study(traces.model(signal.pause))
    assert_all_end(traces.workers)
    assert (list(tmp_path.glob("nlrelu-*")), signal.getsignal(signal.SIGTERM)) == ([], signal.SIG_DFL)


def test_only_temporary_folders_that_a_study_abandoned_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(scratch, "_YOUNG_SECONDS", -60)
    for name in ("nlrelu-abandoned/in-use-by-a-study", "nlrelu-tf/setup.cfg"):
        Path(name).parent.mkdir()
        Path(name).touch()
    with scratch.scratch_folder() as first, scratch.scratch_folder() as second:
        assert {path.name for path in tmp_path.iterdir()} == {first.name, second.name, "nlrelu-tf"}
    assert [path.name for path in tmp_path.rglob("*")] == ["nlrelu-tf", "setup.cfg"]


def test_a_search_stopped_twice_ends_with_13_betas_none_trained_twice(blobs, monkeypatch):
    def stop_at_target(*_):
        if len(records()) >= target:
            raise KeyboardInterrupt

    monkeypatch.setattr(progress.Reporter, "update", stop_at_target)
    stored, options = {}, {"seeds": 1, "steps": 4, "learning_rate": 0.01, "out": "study", "workers": 1}
    for target in (3, 7):
        with pytest.raises(KeyboardInterrupt):
            nl.tune_beta("mlp", blobs, **options)
        assert stored.items() <= records().items() and target <= len(records()) < 14
        stored = records()
    target = 100
    assert nl.tune_beta("mlp", blobs, **options).runs["beta"].nunique() == 13
    assert stored.items() <= records().items() and len(records()) == 14


def test_piped_output_is_utf8_whatever_the_code_page(start):
    command = start("-m", "nlrelu_tf", "--help", PYTHONIOENCODING="cp1252")
    assert ("β" in command.communicate()[0], command.returncode) == (True, 0)
