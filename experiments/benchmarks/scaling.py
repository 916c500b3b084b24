"""Each feature at its usual size and at ten times that, and memory over 100 runs. It takes about five minutes.

python -m experiments.benchmarks.scaling
"""

import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import psutil
from PIL import Image

import nlrelu_tf as nl
from nlrelu_tf.studies.store import Store

Job = Callable[[], Any]


def loading_arrays(examples: int, folder: Path) -> Job:
    x = np.random.default_rng(0).integers(0, 256, (examples, 28, 28), np.uint8)
    np.savez(folder / "data.npz", x_train=x, y_train=np.arange(examples) % 10)
    return lambda: nl.load_dataset(folder / "data.npz").fingerprint


def loading_images(files: int, folder: Path) -> Job:
    pixels = np.random.default_rng(0).integers(0, 256, (files, 32, 32, 3), np.uint8)
    for number, image in enumerate(pixels):
        (folder / str(number % 10)).mkdir(exist_ok=True)
        Image.fromarray(image).save(folder / f"{number % 10}/{number}.jpg")
    return partial(nl.load_dataset, folder)


def replacing_in_resnet152(copies: int, folder: Path) -> Job:
    """One ResNet-152, or a narrow network with ten times its 515 layers, since ten real ones would time the disk."""
    if copies == 1:
        return partial(nl.replace_activations, keras.applications.ResNet152(weights=None), verbose=False)
    inputs = keras.Input((8, 8, 16))
    branches = []
    for _ in range(copies * 5):
        x = inputs
        for _ in range(34):
            x = keras.layers.ReLU()(keras.layers.BatchNormalization()(keras.layers.Conv2D(16, 3, padding="same")(x)))
        branches.append(x)
    return partial(
        nl.replace_activations, keras.Model(inputs, keras.layers.Flatten()(keras.layers.Add()(branches))), verbose=False
    )


def diagnosing(examples: int, folder: Path) -> Job:
    x = np.random.default_rng(0).random((examples, 28, 28, 1), np.float32)
    return partial(nl.diagnose, nl.build_model("lenet5"), x, np.arange(examples) % 10)


def tuning(betas: int, folder: Path) -> Job:
    return partial(nl.tune_beta, betas=np.linspace(0.6, 1.2, betas), out=folder, verbose=False)


def stored_study(runs: int, folder: Path) -> Path:
    """A real study's records, copied under more seeds."""
    source = folder.parent / "source"
    nl.compare(seeds=5, epochs=50, learning_rate=1e-3, out=source, verbose=False)
    real = Store(source).read_plan()
    store, rows = Store(folder), []
    for number in range(runs):
        row = real.rows[number % 2 * 5 + number // 2 % 5]
        rows.append({**row, "seed": number // 2, "key": f"{number:024x}"})
        if result := Store(source).read_result(row["key"]):
            store.write_result(rows[-1], result)
    store.write_plan(replace(real, rows=rows))
    return folder


def opening(runs: int, folder: Path) -> Job:
    return partial(nl.load_study, stored_study(runs, folder))


def reporting(runs: int, folder: Path) -> Job:
    return nl.load_study(stored_study(runs, folder)).report


def memory_over_runs(folder: Path) -> dict[int, float]:
    """The memory of this process and its workers, in MiB, by the number of finished runs."""
    options = {
        "activations": "relu,nlrelu,elu,selu",
        "seeds": 25,
        "epochs": 40,
        "learning_rate": 1e-3,
        "out": folder,
        "verbose": False,
    }
    study = threading.Thread(target=nl.compare, kwargs=options)
    study.start()
    seen: dict[int, float] = {}
    while study.is_alive() and (done := len(list(folder.glob("records/*.json")))) < 99:
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        seen[done] = sum(process.memory_info().rss for process in processes) / 2**20
        time.sleep(0.05)
    study.join()
    return seen


FEATURES: list[tuple[str, int, Callable[[int, Path], Job]]] = [
    ("Load an .npz (examples)", 60_000, loading_arrays),
    ("Load a folder (images)", 6_000, loading_images),
    ("Replace activations (ResNet-152s' worth of layers)", 1, replacing_in_resnet152),
    ("Diagnose LeNet-5 (examples)", 2_000, diagnosing),
    ("Tune on digits, 3 seeds (values of β)", 13, tuning),
    ("Open a study (runs)", 500, opening),
    ("Write the report (runs)", 500, reporting),
]


def main() -> None:
    print("| Feature | Usual size | Seconds | At ten times | Growth |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, size, prepare in FEATURES:
            seconds = []
            for factor in (1, 10):
                job = prepare(size * factor, Path(tempfile.mkdtemp(dir=scratch)))
                began = time.perf_counter()
                job()
                seconds.append(time.perf_counter() - began)
            print(
                f"| {name} | {size:,} | {seconds[0]:.2f} | {seconds[1]:.2f} | {seconds[1] / seconds[0]:.1f}× |",
                flush=True,
            )
        seen = memory_over_runs(Path(scratch) / "memory")
    marks = [min(seen, key=lambda done: abs(done - mark)) for mark in (10, 40, 70, 98)]
    print("\nMemory of all processes: " + ", ".join(f"{seen[done]:,.0f} MiB after {done} runs" for done in marks))


if __name__ == "__main__":
    main()
