"""Does plain Keras get our accuracy for LeNet-5 with NLReLU in Liu's Table 1? Prints a table, in about 20 minutes.

    python experiments/lenet5_by_fit.py [--archive-dir FOLDER]

The network, activation and loop are restated here, so that a fault in a study's own would show as a gap.
"""

import argparse

import keras
import pandas as pd
from keras import layers, ops

import nlrelu_tf as nl
from nlrelu_tf.reports.tables import Table

BETA, LEARNING_RATE, BATCH_SIZE, EPOCHS = 0.95, 1e-4, 100, 50


def nlrelu(x: keras.KerasTensor) -> keras.KerasTensor:
    return ops.log(BETA * ops.relu(x) + 1)


def lenet5() -> keras.Model:
    x = inputs = keras.Input((28, 28, 1))
    x = layers.Rescaling(1 / 255)(x)
    for filters in (32, 64):
        x = layers.MaxPooling2D()(layers.Conv2D(filters, 5, padding="same", activation=nlrelu)(x))
    x = layers.Dropout(0.5)(layers.Dense(512, nlrelu)(layers.Flatten()(x)))
    return keras.Model(inputs, layers.Dense(10)(x))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--archive-dir", help="a folder with MNIST's archives, for use offline")
    data = nl.load_dataset("mnist", archive_dir=parser.parse_args().archive_dir)
    keras.utils.set_random_seed(0)
    model = lenet5()
    optimizer = keras.optimizers.Adam(LEARNING_RATE, epsilon=1e-8)
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    history = model.fit(data.x, data.y, BATCH_SIZE, EPOCHS, verbose=0, validation_data=(data.x_test, data.y_test))
    accuracies = 100 * pd.Series(history.history["val_accuracy"])
    cells = pd.DataFrame({"Last epoch": [f"{accuracies.iloc[-1]:.2f}"], "Best epoch": [f"{accuracies.max():.2f}"]})
    caption = f"Test accuracy (%) of LeNet-5 with NLReLU, by Keras's fit for {EPOCHS} epochs of MNIST; seed 0."
    print(Table("fit", caption, cells).to_markdown(), end="")


if __name__ == "__main__":
    main()
