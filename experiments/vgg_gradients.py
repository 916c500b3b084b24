"""How large are an untrained VGG's gradients, beside Adam's ε of 1e-8? Prints a table, in about a minute.

    python experiments/vgg_gradients.py DATASET

Adam's steps shrink once gradients fall below ε. These come from plain Keras, without a study's shortcuts.
"""

import sys

import numpy as np
import pandas as pd
import tensorflow as tf

import nlrelu_tf as nl
from nlrelu_tf.reports.tables import Table

CASES = [
    ("vgg11", "nlrelu:0.7", "glorot_uniform"),
    ("vgg16", "nlrelu:0.85", "glorot_uniform"),
    ("vgg19", "nlrelu:0.85", "glorot_uniform"),
    ("vgg19", "relu", "glorot_uniform"),
    ("vgg19", "nlrelu:0.85", "he_normal"),
]
BATCH_SIZE = 100


def typical_gradient(network: str, activation: str, initializer: str, x: np.ndarray, y: np.ndarray) -> float:
    model = nl.build_model(network, activation, input_shape=x.shape[1:], initializer=initializer)
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x)))
    gradients = tape.gradient(loss, [weight for weight in model.weights if weight.name == "kernel"])
    return float(np.median([np.sqrt(np.mean(np.square(gradient))) for gradient in gradients]))


def main() -> None:
    data = nl.load_dataset(sys.argv[1])
    batch = np.random.default_rng(0).choice(len(data.y), BATCH_SIZE, replace=False)
    rows = [(*case, f"{typical_gradient(*case, data.x[batch] / 255, data.y[batch]):.0e}") for case in CASES]
    cells = pd.DataFrame(rows, columns=["Network", "Activation", "Initialiser", "Gradient"])
    caption = (
        f"The median over kernels of the root mean square gradient, for {BATCH_SIZE} images of {data.name}; seed 0."
    )
    print(Table("gradients", caption, cells).to_markdown(), end="")


if __name__ == "__main__":
    main()
