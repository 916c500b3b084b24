"""Studies against tuned Keras `fit`, side by side. Run it on an idle Linux machine.

    python -m experiments.benchmarks.studies [NETWORK ...] [--precision mixed_bfloat16]

All networks take about 40 minutes on two cores. Each row is printed as Markdown once it is measured.
"""

import argparse
import math
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import loky
import numpy as np

from experiments.benchmarks import plain_keras
from experiments.benchmarks.workloads import WORKLOADS, Workload, our_study
from nlrelu_tf.machine import allowed_cores, core_count, processor_name

HEADER = (
    *("Network", "Tuned Keras, ms a step", "Ours, ms a step", "Study", "One run", "Against pinned Keras"),
    *("Keras compile, s", "Our start-up and compile, s", "Keras's best setting"),
)
CORES = allowed_cores()[: core_count()]
Setting = tuple[bool, bool, int]


@contextmanager
def keras_process(one_dnn: bool, cores: list[int]) -> Iterator[Any]:
    environment = {"TF_ENABLE_ONEDNN_OPTS": str(int(one_dnn)), "TF_CPP_MIN_LOG_LEVEL": "3"}
    process = loky.ProcessPoolExecutor(1, initializer=os.sched_setaffinity, initargs=(0, cores), env=environment)
    try:
        yield process
    finally:
        process.shutdown(kill_workers=True)


def tune_keras(workload: Workload, known: Setting | None) -> tuple[Setting, float, float]:
    """The best of oneDNN, XLA and steps_per_execution, with its seconds a step and its compile time."""
    if known:
        with keras_process(known[0], CORES) as process:
            step, compiling = process.submit(plain_keras.time_fit, workload, *known[1:], math.inf).result()
        return known, step, compiling
    # Steps that take milliseconds gain from sharing a call; in slower ones a loop only hinders XLA.
    plain, compiled = ((100, 1000), (100, 1000)) if workload.steps >= 1000 else ((workload.steps,), (1,))
    results: dict[Setting, tuple[float, float]] = {}
    for one_dnn in (True, False):
        # XLA has kernels of its own, so it is tried once.
        settings = [(one_dnn, False, count) for count in plain] + [(True, True, count) for count in compiled if one_dnn]
        with keras_process(one_dnn, CORES) as process:
            for setting in settings:
                best = min((seconds for seconds, _ in results.values()), default=math.inf)
                results[setting] = process.submit(plain_keras.time_fit, workload, *setting[1:], best).result()
    winner = min(results, key=results.__getitem__)
    return winner, *results[winner]


def pinned_keras(workload: Workload, setting: Setting) -> float:
    """Seconds a step over all cores, with a single-threaded Keras process on each."""
    with ExitStack() as stack:
        processes = [stack.enter_context(keras_process(setting[0], [core])) for core in CORES]
        loky.wait([process.submit(plain_keras.pin, core) for process, core in zip(processes, CORES, strict=True)])
        timings = [process.submit(plain_keras.time_fit, workload, *setting[1:], math.inf) for process in processes]
        return float(np.median([timing.result()[0] for timing in timings])) / len(CORES)


def compare_steps(workload: Workload, precision: str, known: Setting | None) -> Setting:
    setting, keras_step, keras_compile = tune_keras(workload, known)
    epochs = 5 if workload.steps == 1 else 10
    runs, seconds = our_study(workload, len(CORES), epochs, precision)
    ours = runs["step_seconds"].median() / len(CORES)
    cells = [workload.network, f"{1e3 * keras_step:.4g}", f"{1e3 * ours:.4g}", f"{keras_step / ours:.1f}×"]
    if known:
        cells += ["–", "–"]
    else:
        alone = our_study(workload, 1, epochs, precision)[0]["step_seconds"].median()
        cells += [f"{keras_step / alone:.1f}×", f"{pinned_keras(workload, setting) / ours:.1f}×"]
    cells += [f"{keras_compile:.0f}", f"{seconds - ours * runs['steps'].sum():.0f}"]
    cells.append(
        f"oneDNN {'on' if setting[0] else 'off'}, XLA {'on' if setting[1] else 'off'}, {setting[2]} per execution"
    )
    print(f"| {' | '.join(cells)} |", flush=True)
    return setting


def compare_whole_study(workload: Workload, setting: Setting, precision: str, seeds: int = 8, epochs: int = 20) -> str:
    """On the clock, with start-up, compilation, evaluation and our report."""
    began = time.perf_counter()
    with keras_process(setting[0], CORES) as process:
        process.submit(plain_keras.fit_study, workload, *setting[1:], seeds, epochs).result()
    theirs, ours = time.perf_counter() - began, our_study(workload, seeds, epochs, precision)[1]
    times = f"Keras {theirs:.0f} s, ours {ours:.0f} s, {theirs / ours:.1f}×"
    return f"{workload.network}, {seeds} runs of {epochs} epochs, on the clock: {times}"


def peak_rate() -> float:
    """GFLOP/s of a large float32 matrix product on all cores."""
    matrix, seconds = np.ones((3072, 3072), np.float32), []
    for _ in range(4):
        began = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - began)
    return 2 * len(matrix) ** 3 / min(seconds) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", default=[workload.network for workload in WORKLOADS])
    parser.add_argument("--precision", default="float32", help="ours; Keras stays in float32")
    arguments = parser.parse_args()
    print(f"{processor_name()}, {len(CORES)} cores, peak {peak_rate():.0f} GFLOP/s\n")
    print(f"| {' | '.join(HEADER)} |\n|{'---|' * len(HEADER)}")
    settings: dict[str | None, Setting] = {}
    for workload in (workload for workload in WORKLOADS if workload.network in arguments.networks):
        settings[workload.network] = compare_steps(workload, arguments.precision, settings.get(workload.like))
    if "mlp" in settings:
        print(f"\n{compare_whole_study(WORKLOADS[0], settings['mlp'], arguments.precision)}")


if __name__ == "__main__":
    main()
