import psutil
import pytest

from nlrelu_tf import files, machine

MIB = 2**20
JOB_V2 = {
    "own": "0::/slurm/job_7/step_0",
    "slurm/job_7/step_0/memory.max": "max",
    "slurm/job_7/step_0/cpu.max": "max 100000",
    "slurm/job_7/memory.max": 300 * MIB,
    "slurm/job_7/memory.current": 250 * MIB,
    "slurm/job_7/memory.stat": f"anon 1\nactive_file {20 * MIB}\ninactive_file {30 * MIB}",
    "slurm/cpu.max": "250000 100000",
}
# Without a cgroup namespace, a container is told a path that it can't see.
CONTAINER_V1 = {
    "own": "5:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n1:name=systemd:/docker/abc",
    "memory/memory.limit_in_bytes": 300 * MIB,
    "memory/memory.usage_in_bytes": 250 * MIB,
    "memory/memory.stat": f"inactive_file 1\ntotal_inactive_file {50 * MIB}",
    "cpu/cpu.cfs_quota_us": 300000,
    "cpu/cpu.cfs_period_us": 100000,
}
UNLIMITED_V1 = {**CONTAINER_V1, "memory/memory.limit_in_bytes": 2**63 - 4096, "cpu/cpu.cfs_quota_us": -1}


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "allowed_cores", lambda: list(range(64)))

    def write(contents):
        for name, text in contents.items():
            files.write_text(tmp_path / name, f"{text}\n")

    return write


@pytest.mark.parametrize("contents", [JOB_V2, CONTAINER_V1])
def test_limits_are_found_in_any_enclosing_cgroup(cgroups, contents):
    cgroups(contents)
    assert (machine.total_memory(), machine.available_memory(), machine.core_count()) == (300 * MIB, 100 * MIB, 3)


@pytest.mark.parametrize("contents", [UNLIMITED_V1, {}])
def test_without_limits_the_whole_machine_counts(cgroups, contents):
    cgroups(contents)
    assert (machine.total_memory(), machine.core_count()) == (psutil.virtual_memory().total, 64)


def test_a_file_that_windows_holds_open_for_a_moment_is_still_replaced(tmp_path, monkeypatch):
    refusals, replace = [PermissionError()] * 2, files.Path.replace

    def replace_when_free(source, target):
        if refusals:
            raise refusals.pop()
        replace(source, target)

    monkeypatch.setattr(files, "_PAUSES", (0, 0))
    monkeypatch.setattr(files.Path, "replace", replace_when_free)
    files.write_text(tmp_path / "file", "β")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == ["β".encode()]
