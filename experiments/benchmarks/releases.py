"""A step's time in this checkout, beside another commit's. Run it on an idle Linux machine with two cores.

    python -m experiments.benchmarks.releases COMMIT [NETWORK ...]

The two train at the same time, on a core each, so that whatever disturbs one disturbs the other. It takes about three
minutes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from experiments.benchmarks.workloads import WORKLOADS

ROOT = Path(__file__).parents[2]
# It runs outside both trees, and finds the package in the first and the workloads in the second.
_STUDY = """
import sys
from experiments.benchmarks.workloads import WORKLOADS, our_study
(workload,) = (each for each in WORKLOADS if each.network == sys.argv[1])
print(our_study(workload, 1, 6 if workload.steps == 1 else 10)[0]["step_seconds"][0])
"""


def start(package: Path, network: str, core: int) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _STUDY, network],
        env={**os.environ, "PYTHONPATH": f"{package}{os.pathsep}{ROOT}"},
        preexec_fn=partial(os.sched_setaffinity, 0, {core}),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commit")
    parser.add_argument("networks", nargs="*", default=[each.network for each in WORKLOADS if not each.like])
    arguments = parser.parse_args()
    print(f"| Network | {arguments.commit}, ms a step | This checkout | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as other:
        command = ["git", "archive", arguments.commit, "nlrelu*"]
        archive = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
        subprocess.run(["tar", "x"], cwd=other, input=archive, check=True)
        for network in arguments.networks:
            pairs = zip((Path(other), ROOT), sorted(os.sched_getaffinity(0)), strict=False)
            studies = [start(package, network, core) for package, core in pairs]
            theirs, ours = (1e3 * float(study.communicate()[0]) for study in studies)
            print(f"| {network} | {theirs:.4g} | {ours:.4g} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()
