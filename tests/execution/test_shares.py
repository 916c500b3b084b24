"""How a machine is shared out, with stand-ins for its cores, memory and GPUs."""

import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import nlrelu_tf as nl
from nlrelu_tf.execution import gpus, hardware, pools, shares, worker
from nlrelu_tf.execution.hardware import Hardware
from nlrelu_tf.execution.pools.in_process import InProcessPool
from nlrelu_tf.training.result import RunResult

GIB = 2**30


def planned(parameters=10**4, activations=10**3, batch_size=100, resident=0):
    dataset = SimpleNamespace(nbytes=100 * GIB, resident_bytes=resident)
    size = SimpleNamespace(parameters=parameters, activations=activations)
    material = SimpleNamespace(dataset=dataset)
    return [SimpleNamespace(spec=SimpleNamespace(data="one"), size=size, batch_size=batch_size, material=material)]


def pretend(patch, memory=64, free=None, cores=8, quota=None, cards=()):
    """`cards` has each GPU's total and free GiB."""
    patch.setattr(shares, "total_memory", lambda: memory * GIB)
    patch.setattr(shares, "available_memory", lambda: (free or memory) * GIB)
    patch.setattr(shares, "allowed_cores", lambda: list(range(10, 10 + cores)))
    patch.setattr(shares, "core_count", lambda: quota or cores)
    patch.setattr(shares.os, "sched_setaffinity", None, raising=False)
    patch.setattr(hardware, "visible_gpus", lambda: [str(number) for number in range(len(cards))])
    rows = [f"{number}, GPU-{number}, {total * 1024}, {int(left * 1024)}" for number, (total, left) in enumerate(cards)]
    patch.setattr(subprocess, "run", lambda *_, **__: SimpleNamespace(stdout="\n".join(rows)))


def test_memory_limits_the_workers(monkeypatch):
    pretend(monkeypatch, memory=4)
    assert [each.cores for each in shares.share_machine(Hardware(), planned(), 100)] == [
        (10, 11, 12, 13),
        (14, 15, 16, 17),
    ]
    assert [each.threads for each in shares.share_machine(Hardware(), planned(), 1)] == [8]


@given(st.integers(2, 200), st.integers(1, 200), st.integers(1, 64), st.integers(1, 100))
def test_free_memory_never_changes_the_size_of_a_worker(memory, free, cores, at_once):
    found = []
    for left in (memory, min(free, memory)):
        with pytest.MonkeyPatch.context() as patch:
            pretend(patch, memory, left, cores)
            found.append(shares.share_machine(Hardware(), planned(), at_once))
    used = [core for each in found[0] for core in each.cores]
    assert found[1] and found[1] == found[0][: len(found[1])]
    assert len(used) == len(set(used)) == len(found[0]) * found[0][0].threads <= cores


def test_workers_under_a_cpu_quota_arent_pinned(monkeypatch):
    pretend(monkeypatch, cores=64, quota=2)
    assert [(each.threads, each.cores) for each in shares.share_machine(Hardware(), planned(), 100)] == [(1, ())] * 2


def test_a_study_that_cant_fit_is_refused_before_anything_is_written(blobs, monkeypatch):
    pretend(monkeypatch, memory=4)
    shares.require_room(planned(), on_gpu=False)
    with pytest.raises(nl.InputError, match="One run needs about"):
        shares.require_room(planned(resident=3 * GIB), on_gpu=False)
    monkeypatch.setattr(shares, "total_memory", lambda: GIB)
    with pytest.raises(nl.InputError, match="One run needs about"):
        nl.compare("mlp", blobs, out="study")
    assert not Path("study/study.json").exists()


def test_activations_on_a_gpu_arent_charged_to_ram(monkeypatch):
    pretend(monkeypatch, memory=16, cards=[(24, 24)])
    resnet = planned(parameters=24 * 10**6, activations=10**7, batch_size=128)
    with pytest.raises(nl.InputError):
        shares.require_room(resnet, on_gpu=False)
    shares.require_room(resnet, on_gpu=True)
    # On the CPU it may still fit, which a worker that is watched can find out.
    shares.require_room(resnet, on_gpu=False, is_watched=True)
    assert [each.gpus for each in shares.share_machine(Hardware(), resnet, 10)] == [("0",)]


def test_small_runs_share_each_gpu_as_far_as_it_is_free(monkeypatch):
    def used(hardware):
        return "".join("".join(each.gpus) for each in shares.share_machine(hardware, planned(), 100))

    pretend(monkeypatch, cores=16, cards=[(24, 24), (24, 24)])
    assert (used(Hardware()), used(Hardware(workers=3)), used(Hardware(device="CPU"))) == ("01010101", "010", "")
    pretend(monkeypatch, cores=16, cards=[(24, 24), (24, 2.5)])
    assert used(Hardware()) == "010100"
    pretend(monkeypatch, cores=16, cards=[(24, 0.5), (24, 24)])
    assert (used(Hardware(workers=1)), used(Hardware(strategy="mirrored"))) == ("1", "")


@pytest.mark.parametrize("driver_tells", [True, False])
def test_a_study_trains_in_the_process_that_has_taken_the_gpu(monkeypatch, tmp_path, driver_tells):
    pretend(monkeypatch, cards=[(24, 0.5) if driver_tells else (0, 0)])
    monkeypatch.setattr(shares, "spare_gpu_memory", lambda: driver_tells)
    pool = pools.open_pool(Hardware(), planned(), 10, tmp_path)
    assert (type(pool), "The GPU's memory is taken" in pool.notes[0]) == (InProcessPool, True)
    pool.close()


def test_the_parent_takes_gpu_memory_only_as_it_needs_it(monkeypatch):
    growing = []
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["first", "second"])
    monkeypatch.setattr(tf.config, "get_logical_device_configuration", lambda gpu: None)
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", lambda gpu, on: growing.append((gpu, on)))
    pools.warm_up(Hardware(scheduler="tcp://127.0.0.1:1"))
    assert growing == [("first", True), ("second", True)]


def test_a_gpu_that_tensorflow_cant_use_is_named(monkeypatch, traces, here, capsys):
    monkeypatch.setattr(gpus, "list_cards", lambda: [gpus.Card("0", "GPU-0", GIB, GIB)])
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind=None: [])
    monkeypatch.setattr(hardware, "visible_gpus", list)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    traces.study(traces.model(), **here)
    assert "has an NVIDIA GPU, but" in capsys.readouterr().err
    with pytest.raises(nl.InputError, match=r"found no GPU\. This machine has an NVIDIA GPU"):
        Hardware(device="gpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert gpus.why_unusable() is None


@pytest.mark.parametrize(
    "options",
    [
        {"device": "tpu"},
        {"device": "cpu", "strategy": "mirrored", "logical_cpus": 2},
        {"device": "gpu", "scheduler": "x"},
    ],
)
def test_a_device_that_cant_apply_is_refused(options):
    with pytest.raises(nl.InputError, match="device"):
        Hardware(**options)


def test_a_gpu_run_is_deterministic_unless_a_kernel_cant_be_and_its_record_says_which(monkeypatch, blobs, tmp_path):
    attempts = []

    def train(spec, *_):
        attempts.append((spec.program, worker.private_config.is_op_determinism_enabled()))
        if attempts[-1] == ("resizes", True):
            raise tf.errors.UnimplementedError(None, None, "A deterministic GPU implementation is not available.")
        return RunResult("ok", {})

    monkeypatch.setattr(worker, "_STATE", worker._State())
    monkeypatch.setattr(worker, "_gpu_details", lambda: [{"device_name": "A100", "compute_capability": (8, 0)}])
    worker._STATE.asks_for_determinism, worker._STATE.runner.train = True, train
    specs = [SimpleNamespace(data="one", key="0", program=name) for name in ("plain", "resizes", "resizes")]
    records = [worker.run_job(worker.Job(spec, str(tmp_path), "run.npz"), blobs).result.values for spec in specs]
    assert [(each["deterministic"], each["tf32"]) for each in records] == [(True, True), (False, True), (False, True)]
    assert attempts == [("plain", True), ("resizes", True), ("resizes", False), ("resizes", False)]
