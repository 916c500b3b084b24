"""How long a user waits for a small study, against a plain Keras loop that trains the same ten runs.

    python -m experiments.benchmarks.startup [--repeats 1]

Run it on an idle machine. Each repeat takes about 75 seconds on two cores, and the table has the medians.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from nlrelu_tf.machine import core_count, processor_name

# Each script runs its study twice, and prints the seconds of the second.
_TWICE = """
import time
study("first")
print("first", time.time())
began = time.perf_counter()
study("second")
print("second", time.perf_counter() - began)
"""
OURS = """
import nlrelu_tf as nl

def study(out):
    nl.compare(epochs=10, learning_rate=1e-3, out=out, verbose=False)
"""
# It writes no report and computes no verdict. The data and the networks come from files, so it imports nothing of ours.
PLAIN_KERAS = """
import keras
import numpy as np

data, layout = np.load("../digits.npz"), open("../mlp.json").read()

def nlrelu(x):
    return keras.ops.log(keras.ops.relu(x) + 1)

def study(out):
    for activation in (keras.activations.relu, nlrelu):
        for seed in range(5):
            keras.utils.set_random_seed(seed)
            model = keras.models.clone_model(
                keras.models.model_from_json(layout),
                clone_function=lambda old: keras.layers.Activation(activation) if type(old).__name__ == "ReLU" else old,
            )
            loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
            model.compile(keras.optimizers.Adam(1e-3), loss, metrics=["accuracy"])
            validation = data["x_val"], data["y_val"]
            model.fit(data["x"], data["y"], batch_size=100, epochs=10, validation_data=validation, verbose=0)
            model.evaluate(data["x_test"], data["y_test"], batch_size=100, verbose=0)
"""
PREPARE = """
import numpy as np
import nlrelu_tf as nl

digits = nl.load_dataset("digits")
x, y, x_test = digits.x / np.float32(digits.x.max()), digits.y, digits.x_test / np.float32(digits.x.max())
held = len(y) // 10
np.savez("../digits.npz", x=x[held:], y=y[held:], x_val=x[:held], y_val=y[:held], x_test=x_test, y_test=digits.y_test)
model = nl.build_model("mlp", "relu", input_shape=x.shape[1:])
assert any(type(layer).__name__ == "ReLU" for layer in model.layers)
open("../mlp.json", "w").write(model.to_json())
"""
COMPARE = ["-m", "nlrelu_tf", "compare", "--epochs", "10", "--learning-rate", "1e-3"]


def run(folder: Path, cache: Path, *arguments: str) -> tuple[float, str]:
    """The seconds that a new Python takes in an empty folder, and its output."""
    empty, environment = tempfile.mkdtemp(dir=folder), {**os.environ, "NLRELU_CACHE": str(cache)}
    began = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], capture_output=True, check=True, cwd=empty, env=environment)
    return time.perf_counter() - began, done.stdout.decode()


def run_twice(folder: Path, cache: Path, script: str) -> tuple[float, float]:
    """The seconds from the start of a script to the end of its first study, and those of its second."""
    began = time.time()
    printed = dict(line.split() for line in run(folder, cache, "-c", script + _TWICE)[1].splitlines()[-2:])
    return float(printed["first"]) - began, float(printed["second"])


def measure(folder: Path) -> dict[str, tuple[float, float | None]]:
    """For each kind of work, our seconds and plain Keras's."""
    cache = Path(tempfile.mkdtemp(dir=folder))
    keras_first, keras_second = run_twice(folder, cache, PLAIN_KERAS)
    first, second = run_twice(folder, cache / "script", OURS)
    return {
        "`nlrelu compare --epochs 10 --learning-rate 1e-3`": (run(folder, cache, *COMPARE)[0], keras_first),
        "The same in a new folder, with compiled programs on disk": (run(folder, cache, *COMPARE)[0], keras_first),
        "The same from a script": (first, keras_first),
        "A second such study in the same process": (second, keras_second),
        "`nlrelu --help`": (run(folder, cache, "-m", "nlrelu_tf", "--help")[0], None),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    repeats, measured = parser.parse_args().repeats, defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        run(Path(name), Path(name), "-c", PREPARE)
        for number in range(repeats):
            print(f"Repeat {number + 1} of {repeats}", file=sys.stderr)
            for work, seconds in measure(Path(name)).items():
                measured[work].append(seconds)
    print(f"{processor_name()}, {core_count()} cores\n\n| Work | Ours, s | Plain Keras, s | Ratio |\n|---|---|---|---|")
    for work, pairs in measured.items():
        ours = statistics.median(pair[0] for pair in pairs)
        theirs = statistics.median(pair[1] or 0 for pair in pairs)
        print(f"| {work} | {ours:.2f} | " + (f"{theirs:.2f} | {theirs / ours:.1f}× |" if theirs else "– | – |"))


if __name__ == "__main__":
    main()
