"""Executors and Dask."""

import dataclasses
import os
import pickle
import subprocess
import sys
import time
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import distributed
import pytest

import nlrelu_tf as nl
from nlrelu_tf.execution import kept, progress, relay, shipping
from nlrelu_tf.machine import cache_folder

COMPARED = ["train_loss", "test_loss", "threads", "machine"]


class FarAway(Executor):
    """A machine that sees none of the caller's folders, and whose worker is replaced after its second job."""

    def __init__(self):
        self._thread, self.carried_data, self.jobs = ThreadPoolExecutor(1), [], []

    def submit(self, function, versions, scratch, settings, among, job, dataset):
        self.carried_data.append(dataset is not None)
        self.jobs.append(job)
        if len(self.jobs) == 3:
            kept.end_workers()
        job = dataclasses.replace(pickle.loads(job), scratch=r"C:\Temp\nlrelu", checkpoint=r"C:\study\run.npz")
        return self._thread.submit(function, versions, job.scratch, settings, among, shipping.pack(job), dataset)


def test_data_goes_once_to_each_worker_and_no_disk_is_shared(blobs, monkeypatch):
    monkeypatch.setenv("NLRELU_CHECKPOINT_SECONDS", "0")
    executor = FarAway()
    study = nl.compare("mlp", blobs, ["relu"], seeds=4, steps=10, learning_rate=0.01, executor=executor, workers=1)
    assert (set(study.runs["status"]), executor.carried_data) == ({"ok"}, [True, False, False, True, False])
    assert list((cache_folder() / "checkpoints").iterdir()) == []
    assert not any(b"PosixPath" in job or b"WindowsPath" in job for job in executor.jobs)


def test_a_path_in_the_users_code_travels_between_systems():
    packed = shipping.pack({"vocabulary": Path("some") / "file"})
    assert (type(Path()).__name__.encode() in packed, pickle.loads(packed)["vocabulary"]) == (False, Path("some/file"))


def test_a_pool_of_threads_says_that_it_trains_one_run_at_a_time(traces, capsys):
    with ThreadPoolExecutor(8) as threads:
        traces.study(traces.model(), seeds=2, executor=threads)
    assert "one thread of this process, one run at a time" in capsys.readouterr().err


def test_an_executor_with_other_versions_is_refused(traces):
    class Older(FarAway):
        def submit(self, function, versions, *arguments):
            return super().submit(function, "nlrelu-tf 0.1.1", *arguments)

    with pytest.raises(nl.InputError, match=r"nlrelu-tf 0\.1\.1\. Install the same versions"):
        traces.study(traces.model(), executor=Older())


@pytest.mark.slow
def test_a_process_pool_matches_local_workers_even_if_forked_from_a_running_tensorflow(traces):
    model = traces.model()
    near = traces.study(model).runs
    with ProcessPoolExecutor(1) as executor:
        far = traces.study(model, executor=executor).runs
    assert far[COMPARED].equals(near[COMPARED])


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    """Its worker lives in this process, and so uses the starter that is already there."""
    folder = str(tmp_path_factory.mktemp("dask"))
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None, "local_directory": folder}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **options) as cluster:
        yield cluster.scheduler_address


def test_a_run_that_kills_its_process_on_dask_is_tried_twice(traces, scheduler):
    run = traces.study(traces.model(lambda: os._exit(1)), scheduler=scheduler).runs.iloc[0]
    assert ("lost twice" in run["error"], len(traces.lines)) == (True, 2)


def test_ctrl_c_stops_runs_on_dask(traces, scheduler, monkeypatch, assert_all_end):
    def interrupt(*_):
        if traces.lines:
            raise KeyboardInterrupt

    monkeypatch.setattr(progress.Reporter, "update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        traces.study(traces.model(lambda: time.sleep(600)), scheduler=scheduler)
    assert_all_end(traces.workers)


def test_a_dask_worker_with_other_versions_is_refused(traces, scheduler, monkeypatch):
    monkeypatch.setattr(distributed.Client, "run", lambda *_, workers, **__: {workers[0]: ModuleNotFoundError()})
    with pytest.raises(
        nl.InputError, match=f"has no nlrelu-tf, or another version, and the study has {relay.VERSIONS}"
    ):
        traces.study(traces.model(), scheduler=scheduler, out="study")
    assert not Path("study/study.json").exists()


@pytest.mark.slow
def test_a_dask_cluster_matches_local_workers_and_loses_only_two_to_a_fatal_run(traces, tmp_path, assert_all_end):
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=0, processes=False, **options) as cluster:
        address = cluster.scheduler_address
        command = [sys.executable, "-m", "dask", "worker", address, "--no-nanny", "--no-dashboard", "--nthreads=1"]
        hosts = [subprocess.Popen([*command, "--host=127.0.0.1", f"--local-directory={tmp_path}"]) for _ in range(3)]
        try:
            cluster.wait_for_workers(3, timeout=120)

            def kill_host():
                import psutil

                next(each for each in psutil.Process().parents() if "dask" in each.cmdline()).kill()
                time.sleep(600)

            run = traces.study(traces.model(kill_host), scheduler=address).runs.iloc[0]
            assert ("lost twice" in run["error"], sum(host.poll() is None for host in hosts)) == (True, 1)
            assert_all_end(traces.workers)

            model = traces.model()
            far, near = (traces.study(model, seeds=os.cpu_count(), **each) for each in ({"scheduler": address}, {}))
            assert far.runs[COMPARED].equals(near.runs[COMPARED])
        finally:
            for host in hosts:
                host.kill()
                host.wait()
