"""Worker processes on this machine: kept, renewed, lost, and short of memory."""

import importlib
import os
import sys
import time
from pathlib import Path

import keras
import psutil
import pytest
import tensorflow as tf

import nlrelu_tf as nl
from nlrelu_tf.execution import kept, program_cache, shares, worker
from nlrelu_tf.execution.pools import local
from nlrelu_tf.execution.processes import Surroundings
from nlrelu_tf.machine import cache_folder


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(shares, "core_count", lambda: 2)


def losses(study):
    return study.runs[["train_loss", "val_loss", "test_loss"]].to_numpy().tolist()


def programs():
    return {path: path.stat().st_mtime_ns for path in cache_folder().glob("programs/*/*.pb")}


def test_workers_and_programs_are_reused_and_change_no_number(traces, monkeypatch, assert_all_end):
    model = traces.model()
    first, traced, stored = losses(traces.study(model)), traces.lines, programs()
    assert (losses(traces.study(model)), traces.lines) == (first, traced)
    assert bool(stored) == worker.CAN_LOAD_PROGRAMS

    monkeypatch.setenv("ANY_VARIABLE", "changed")
    assert (losses(traces.study(model)), len(traces.workers), programs()) == (first, 2, stored)
    assert_all_end(traces.workers[:1])

    for path in stored:
        path.write_bytes(path.read_bytes()[:100])
    monkeypatch.setenv("NLRELU_IDLE_SECONDS", "1")
    with monkeypatch.context() as patch:
        # The starter stays, for the tests that follow.
        patch.setattr(kept, "end_all", kept.end_workers)
        assert (losses(traces.study(model)), programs()) == (first, {})
    assert_all_end(traces.workers)


def test_numbers_are_the_same_on_any_number_of_workers_of_one_size(traces, monkeypatch):
    model, found = traces.model(), []
    for cores in (2, 1):
        monkeypatch.setattr(shares, "core_count", lambda: cores)  # noqa: B023
        found.append(traces.study(model, seeds=3))
    assert (losses(found[0]), list(found[0].runs["threads"])) == (losses(found[1]), [1, 1, 1])
    assert len(traces.workers) >= 2


def test_a_new_folder_path_or_package_changes_the_surroundings(monkeypatch, tmp_path):
    packages = tmp_path / "packages"
    (packages / "one-1.0.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend(packages)
    first = Surroundings.now()
    assert Surroundings.now() == first
    for change, needs_import in [
        (lambda: monkeypatch.chdir(packages), False),
        (lambda: monkeypatch.syspath_prepend(tmp_path), False),
        (lambda: monkeypatch.setenv("TF_NUM_INTEROP_THREADS", "3"), True),
        (lambda: (packages / "one-1.0.dist-info").rename(packages / "one-2.0.dist-info"), True),
    ]:
        before = Surroundings.now()
        change()
        assert (Surroundings.now() != before, Surroundings.now().at_import != before.at_import) == (True, needs_import)


def test_a_kept_worker_runs_the_users_code_as_it_is_now(traces, monkeypatch, tmp_path):
    Path("held.py").write_text("WORD = 'on disk'")
    Path("late.py").write_text("WORD = 'one'")
    monkeypatch.syspath_prepend(tmp_path)
    held = importlib.import_module("held")
    monkeypatch.setitem(sys.modules, "held", held)
    held.WORD = "in memory"

    def complain():
        import late

        raise LookupError(f"{held.WORD}, {late.WORD}")

    assert "in memory, one" in traces.study(traces.model(complain)).runs["error"][0]
    held.WORD = "changed"
    Path("late.py").write_text("WORD = 'other'")
    assert "changed, other" in traces.study(traces.model(complain)).runs["error"][0]


def test_a_worker_gets_the_callers_keras_settings(traces, monkeypatch):
    def tell():
        raise LookupError(keras.config.epsilon())

    monkeypatch.setattr(keras.config, "epsilon", lambda: 0.125)
    assert "0.125" in traces.study(traces.model(tell)).runs["error"][0]


def test_a_worker_that_always_dies_gives_an_error_row_after_one_retry(traces):
    def die():
        print("FatalError: the last words", flush=True)
        os._exit(1)

    run = traces.study(traces.model(die)).runs.iloc[0]
    assert (run["status"], len(traces.lines)) == ("error", 2)
    assert "lost twice" in run["error"] and "the last words" in run["error"]


@pytest.mark.usefixtures("two_cores")
def test_a_run_that_outgrows_its_estimate_gets_the_machine_alone_and_then_is_refused(traces, monkeypatch, capsys):
    def grow():
        taken = b"x" * 2**28
        Path(f"grown{os.getpid()}").touch()
        time.sleep(60)
        return taken

    def available():
        grown = [int(path.name.removeprefix("grown")) for path in Path().glob("grown*")]
        return 0 if any(map(psutil.pid_exists, grown)) else 2**30

    monkeypatch.setattr(local, "available_memory", available)
    monkeypatch.setattr(local, "total_memory", lambda: 2**29)
    with pytest.raises(nl.InputError, match=r"One run took \d\.\d GiB of this machine's 0.5 GiB"):
        traces.study(traces.model(grow), seeds=2)
    assert "goes on with 1 worker(s)" in capsys.readouterr().err
    assert not any(map(psutil.pid_exists, traces.workers))


@pytest.mark.usefixtures("two_cores")
def test_a_small_study_isnt_refused_for_the_memory_that_other_programs_take(traces, monkeypatch):
    monkeypatch.setattr(local, "available_memory", lambda: 0)
    monkeypatch.setattr(local, "total_memory", lambda: 2**40)
    assert set(traces.study(traces.model(), seeds=2).runs["status"]) == {"ok"}


@pytest.mark.usefixtures("two_cores")
def test_runs_that_dont_fit_on_a_device_together_take_turns(traces, capsys):
    def fail_once():
        try:
            Path("failed").mkdir()
        except FileExistsError:
            return
        raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")

    assert set(traces.study(traces.model(fail_once), seeds=2, verbose=False).runs["status"]) == {"ok"}
    assert "goes on with 1 worker(s)" in capsys.readouterr().err


@pytest.mark.slow
def test_without_fork_a_starter_becomes_the_worker(traces, monkeypatch):
    kept.end_all()
    monkeypatch.setattr(kept, "CAN_FORK", False)
    model = traces.model(lambda: print("This must not reach the parent's pipe.", flush=True))
    assert losses(traces.study(model, workers=1)) == losses(traces.study(model, workers=1))
    assert len(traces.workers) == 1
    kept.end_all()


def test_mirrored_on_logical_cpus(traces):
    model = keras.Sequential(
        [keras.Input((8, 8, 1)), keras.layers.Flatten(), keras.layers.ReLU(), keras.layers.Dense(3)]
    )
    run = traces.study(model, strategy="mirrored", logical_cpus=2).runs.iloc[0]
    assert (run["status"] != "error", run["replicas"]) == (True, 2)


def test_the_programs_used_longest_ago_are_pruned(monkeypatch):
    monkeypatch.setenv("NLRELU_PROGRAM_CACHE_MB", "1")
    for age, details in [(2, "one"), (1, "other"), (0, "one")]:
        path = program_cache.folder_for(details) / f"xla_compile_cache__{age}.pb"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(400_000))
        os.utime(path, (100 - age, 100 - age))
    program_cache.prune()
    assert sorted(path.stem[-1] for path in programs()) == ["0", "1"]
    assert len({path.parent for path in programs()}) == 2


def test_a_cache_that_cant_be_made_is_left_out(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("NLRELU_CACHE", "file")
    assert not program_cache.use(program_cache.folder_for())
