import numpy as np
import pytest

import nlrelu_tf as nl
from nlrelu_tf.papers.illustrations import simulate_layers


def test_a_real_run_of_lius_protocol_on_other_data(blobs, here):
    cuts = {"networks": "lenet5", "activations": "relu,nlrelu", "learning_rates": 0.01, "seeds": 1, "fraction": 1e-4}
    study = nl.reproduce("liu2019", "table1", dataset=blobs, **cuts, **here)
    assert study.runs[["steps", "train_examples", "val_examples"]].to_numpy().tolist() == [[3, 100, 0]] * 2
    assert np.isfinite(study.runs[["dead_fraction", "bias_shift", "variance_spread"]]).all(axis=None)
    assert "blobs in place of mnist" in (study.folder / "tables/table1.tex").read_text()
    assert len((study.folder / "published_vs_measured.csv").read_text().splitlines()) == 3


def test_relu_blows_up_in_figure_2_except_under_he_initialisation():
    def last_layer(deviation):
        return simulate_layers(deviation).query("layer == 10").groupby("activation")["deviation"].mean()

    assert last_layer(1.0)["relu"] > 1e7 > 3 > last_layer(1.0)["nlrelu"]
    assert last_layer(0.02**0.5)["relu"] == pytest.approx(1, abs=0.5)
