"""How sensitive is a network to β? Tries the paper's 13 values from 0.60 to 1.20 with keras-tuner.

    python experiments/beta_sensitivity.py
    python experiments/beta_sensitivity.py --network lenet5 --dataset mnist --steps 1200 --learning-rate 1e-4

The first takes under a minute on two cores, offline. The second takes about half an hour. This is `nlrelu tune`, with
all its options; in Python, call `nlrelu_tf.tune_beta`.
"""

import sys

from nlrelu_tf.cli.launcher import main

if __name__ == "__main__":
    sys.argv.insert(1, "tune")
    main()
