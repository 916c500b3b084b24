"""Studies on more data than memory, what a second worker costs, and how fast a large table loads.

    python -m experiments.benchmarks.data [--memory 2] [--only loading steps workers table] [--keep FOLDER]

Run it on an idle Linux machine. The folder decodes to three times `--memory` GiB, and needs that much free disk.
Each process of the studies may allocate `--memory` GiB (RLIMIT_DATA). That doesn't bound the page cache, so the
decoded file is dropped from it before each study, and a run takes under an epoch: every batch comes from the disk.
To bound the page cache too, run this under `systemd-run --user --scope -p MemoryMax=2G`.
"""

import argparse
import json
import math
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from PIL import Image

import nlrelu_tf as nl
from nlrelu_tf.machine import core_count, private_memory, processor_name

SIDE, CLASSES, IN_MEMORY, ROWS, GIB = 224, 10, 800, 1_000_000, 2**30
PARTS = ("loading", "steps", "workers", "table")
LOAD = """
import time, nlrelu_tf as nl
began = time.perf_counter()
dataset = nl.load_dataset("images")
result = {"seconds": time.perf_counter() - began, "bytes": dataset.nbytes}
"""
# The network is light for its input, so that fetching a batch is a large part of a step.
STUDY = """
import keras, nlrelu_tf as nl

layers = keras.layers
model = keras.Sequential([
    keras.Input(({side}, {side}, 3)), layers.Cropping2D({crop}), layers.Conv2D(16, 4, 4, activation="relu"),
    layers.Conv2D(32, 3, 2, activation="relu"), layers.GlobalAveragePooling2D(), layers.Dense({classes}),
])
dataset = nl.load_dataset("images")
if {in_memory}:
    rows = slice(None, None, dataset.size // {in_memory})
    dataset = nl.Dataset.from_arrays(dataset.x[rows], dataset.y[rows])
study = nl.{call}, steps={steps}, batch_size=32, learning_rate=1e-3, out="study", verbose=False)
result = {{"step": study.runs["step_seconds"].mean()}}
"""


def write_images(folder: Path, count: int) -> None:
    """JPEG files that all differ, of coloured squares."""
    for number in range(count):
        path = folder / str(number % CLASSES) / f"{number}.jpg"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            squares = np.random.default_rng(number).integers(0, 256, (4, 4, 3), np.uint8)
            Image.fromarray(squares).resize((SIDE, SIDE), Image.Resampling.NEAREST).save(path)


def run(script: str, folder: Path, limit: int) -> dict[str, Any]:
    """The script's `result`, with the most private memory that it and its workers held together."""
    for path in (folder / "cache").rglob("*.bin"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    process = psutil.Popen(
        [sys.executable, "-c", f"{script}\nimport json; json.dump(result, open('result.json', 'w'))"],
        cwd=folder,
        env={**os.environ, "NLRELU_CACHE": str(folder / "cache"), "TF_CPP_MIN_LOG_LEVEL": "3"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit)),
    )
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(map(private_memory, [process, *process.children(recursive=True)])))
        time.sleep(0.2)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, "The study")
    return json.loads((folder / "result.json").read_text()) | {"peak": peak}


def measure_loading(folder: Path, limit: int) -> None:
    shutil.rmtree(folder / "cache", ignore_errors=True)
    first, second = run(LOAD, folder, limit), run(LOAD, folder, limit)
    print(f"The images decode to {first['bytes'] / GIB:.1f} GiB, in {first['seconds']:.1f} s", end=" ")
    print(f"and {first['peak'] / GIB:.2f} GiB of private memory. Loading them again takes {second['seconds']:.1f} s.")


def study(folder: Path, limit: int, kind: str, workers: int, steps: int, in_memory: int = 0) -> dict[str, Any]:
    shutil.rmtree(folder / "study", ignore_errors=True)
    call = "train(model, dataset" if kind == "train" else f"compare(model, dataset, seeds=1, workers={workers}"
    # Where only memory is measured, the network may skip most of each image. The study still fetches it whole.
    crop = 0 if kind == "train" else SIDE // 2 - 8
    script = STUDY.format(side=SIDE, classes=CLASSES, call=call, crop=crop, steps=steps, in_memory=in_memory)
    return run(script, folder, limit)


def measure_steps(folder: Path, limit: int, steps: int) -> None:
    in_memory, from_disk = (study(folder, limit, "train", 1, steps, size)["step"] for size in (IN_MEMORY, 0))
    print(f"A step takes {1000 * in_memory:.1f} ms on about {IN_MEMORY} images in memory,", end=" ")
    print(f"and {1000 * from_disk:.1f} ms on all of them from disk: {from_disk / in_memory:.2f}×.")


def measure_workers(folder: Path, limit: int) -> None:
    one, two = (study(folder, limit, "compare", workers, 10)["peak"] / GIB for workers in (1, 2))
    print(f"A study's processes hold {one:.2f} GiB of private memory with one worker, and {two:.2f} GiB with two.")


def make_table(numbers: int, categories: tuple[int, ...]) -> pd.DataFrame:
    generator = np.random.default_rng(0)
    columns: dict[str, Any] = {"id": np.arange(ROWS)}
    for number in range(numbers):
        columns[f"n{number}"] = np.where(generator.random(ROWS) < 0.02, np.nan, generator.normal(50, 20, ROWS).round(3))
    for count in categories:
        columns[f"c{count}"] = pd.Categorical.from_codes(
            generator.integers(count, size=ROWS), [f"kind {kind}" for kind in range(count)]
        )
    return pd.DataFrame({**columns, "y": pd.Categorical.from_codes(generator.integers(2, size=ROWS), ["no", "yes"])})


def seconds_of(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def measure_table(folder: Path) -> None:
    print(f"\n| {ROWS:,} rows | Features | pandas {pd.__version__}, s | Ours, s | Ratio |\n|---|---|---|---|---|")
    path = folder / "table.csv"
    for numbers, categories in ((8, ()), (7, (3, 8, 12))):
        make_table(numbers, categories).to_csv(path, index=False)
        (features,) = nl.load_dataset(path, target="y").input_shape
        works = (lambda: pd.read_csv(path), lambda: nl.load_dataset(path, target="y"))
        theirs, ours = map(
            statistics.median, zip(*([seconds_of(work) for work in works] for _ in range(7)), strict=True)
        )
        name = f"{numbers} numbers with gaps, {len(categories)} categories"
        print(f"| {name} | {features} | {theirs:.2f} | {ours:.2f} | {ours / theirs:.1f}× |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--memory", type=float, default=2)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--keep", type=Path, help="a folder in which the images and the cache stay for the next time")
    options = parser.parse_args()
    limit = round(options.memory * GIB)
    count = math.ceil(3 * limit / (SIDE * SIDE * 3))
    print(f"{processor_name()}, {core_count()} cores; {count:,} images; {options.memory:g} GiB for a process\n")
    # The system's folder for temporary files may itself lie in memory.
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as name:
        folder = Path(options.keep or name).absolute() / f"data-benchmark-{count}"
        folder.mkdir(parents=True, exist_ok=True)
        if set(options.only) != {"table"}:
            write_images(folder / "images", count)
        parts: dict[str, Callable[[], None]] = {
            "loading": lambda: measure_loading(folder, limit),
            "steps": lambda: measure_steps(folder, limit, options.steps),
            "workers": lambda: measure_workers(folder, limit),
            "table": lambda: measure_table(folder),
        }
        for part in options.only:
            parts[part]()


if __name__ == "__main__":
    main()
