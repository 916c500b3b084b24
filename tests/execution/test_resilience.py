"""Real processes, really killed."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import nlrelu_tf as nl
from nlrelu_tf.training.spec import METRICS

BIN = Path(sys.executable).parent
MODEL = """
import keras

class Halve(keras.layers.Layer):
    def call(self, x):
        return x / 2

def build():
    hidden = [keras.layers.Dense(64), keras.layers.BatchNormalization(), keras.layers.ReLU(), keras.layers.Dropout(0.3)]
    return keras.Sequential([keras.Input((64,)), *hidden, Halve(), keras.layers.Dense(10)])
"""
OPTIONS = {"network": "own:build", "activations": "nlrelu", "seeds": 4, "steps": 4000, "batch_size": 431}


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found


@pytest.fixture
def start():
    processes = []

    def start(program, *arguments, **options):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        environment = {**os.environ, "NLRELU_CHECKPOINT_SECONDS": "0.05"}
        command = [BIN / program, *arguments, *flags]
        processes.append(
            psutil.Popen(
                command,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                start_new_session=True,
            )
        )
        return processes[-1]

    yield start
    for process in processes:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        process.stdout.close()


def records(folder="study"):
    return {path.name: path.stat().st_mtime_ns for path in Path(folder).glob("records/*.json")}


def checkpoints():
    return list(Path("study").glob("checkpoints/*.npz"))


def assert_all_end(processes):
    wait_for(lambda: all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in processes), seconds=20)


def workers_of(process):
    return [child for child in process.children() if "popen_loky" in " ".join(child.cmdline())]


def numbers(study):
    return study.runs[["seed", "status", *METRICS]].to_numpy().tolist(), study.curves["val_loss"].tolist()


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    """From a script with no `__main__` guard, whose model has a layer of its own."""
    folder = tmp_path_factory.mktemp("plain")
    call = f"import nlrelu_tf as nl\nnl.compare(**{{**{OPTIONS}, 'network': build}}, out='study')"
    (folder / "script.py").write_text(MODEL + call)
    subprocess.run([sys.executable, "script.py"], cwd=folder, check=True)
    return nl.load_study(folder / "study")


@pytest.mark.xdist_group("uninterrupted")
def test_kills_and_ctrl_c_change_nothing(start, uninterrupted):
    Path("own.py").write_text(MODEL)
    command = start("nlrelu", "compare", out="study", **OPTIONS)
    wait_for(checkpoints)
    children = command.children(recursive=True)
    command.kill()
    assert_all_end(children)
    assert nl.load_study("study").pending == 4
    # What a kill in the middle of writing a checkpoint leaves.
    Path(f"{checkpoints()[0]}.1.partial").write_bytes(b"PK half")

    command = start("nlrelu", "compare", out="study", **OPTIONS)
    wait_for(records)
    with pytest.raises(ValueError, match="Another command is running"):
        nl.compare(out="study")
    children = command.children(recursive=True)
    os.killpg(command.pid, signal.SIGINT)
    assert "Traceback" not in command.communicate()[0]
    assert_all_end(children)
    assert (command.returncode, Path("study/.lock").exists()) == (130, False)

    stored, stale = records(), {path: path.stat().st_mtime_ns for path in checkpoints()}
    command = start("nlrelu", "compare", out="study", **OPTIONS)
    wait_for(lambda: any(stale.get(path) != path.stat().st_mtime_ns for path in checkpoints()))
    for worker in workers_of(command):
        worker.kill()
    output = command.communicate()[0]
    assert command.returncode == 0, output
    assert numbers(nl.load_study("study")) == numbers(uninterrupted)
    assert stored.items() <= records().items()
    assert not any(Path("study/checkpoints").iterdir())
    assert not any(noise in output for noise in ("\x1b", "\r", "WARNING", "oneDNN", "Traceback"))


@pytest.mark.xdist_group("uninterrupted")
def test_a_dask_cluster_matches_local_workers_even_if_one_dies(start, uninterrupted, tmp_path, monkeypatch):
    import distributed

    start("dask", "scheduler", "--no-dashboard", host="127.0.0.1", port=0, scheduler_file="scheduler.json")
    with distributed.Client(scheduler_file="scheduler.json", timeout=60, set_as_default=False) as client:
        address = client.scheduler.address
        # The workers start in another folder, from which they can't import the model.
        workers = [
            start("dask", "worker", address, "--no-nanny", "--no-dashboard", host="127.0.0.1", nthreads=1)
            for _ in range(2)
        ]
        client.wait_for_workers(2, timeout=60)
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path / "home")
    Path("own.py").write_text(MODEL)
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(nl.compare, **OPTIONS, out="study", scheduler=address)
        wait_for(lambda: len(checkpoints()) == 2 or future.done())
        workers[0].kill()
        runs = future.result().runs
    assert set(runs["status"]) == {"ok"}
    assert runs[list(METRICS)].to_numpy() == pytest.approx(uninterrupted.runs[list(METRICS)].to_numpy(), abs=1e-6)


def test_a_search_killed_twice_ends_with_13_betas_none_trained_twice(start):
    stored = {}
    for target in (3, 7, None):
        command = start("nlrelu", "tune", out="study", seeds=1, steps=500, batch_size=431, workers=1)
        if target:
            wait_for(lambda: len(records()) >= target)  # noqa: B023
            command.kill()
        output = command.communicate()[0]
        assert f"{len(stored)} already stored" in output
        assert stored.items() <= records().items()
        stored = records()
        assert (len(stored) == 14) == (target is None)
    assert nl.load_study("study").runs["beta"].nunique() == 13


def test_mirrored_on_logical_cpus(blobs):
    run = nl.train("lenet5-1998", blobs, steps=20, strategy="mirrored", logical_cpus=2).runs.iloc[0]
    assert (run["status"], run["replicas"]) == ("ok", 2)
