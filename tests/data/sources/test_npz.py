import numpy as np
import pytest

import nlrelu_tf as nl

X = np.random.default_rng(0).integers(0, 256, (60, 8, 8, 1), "uint8")
Y = np.arange(60) % 3


@pytest.mark.parametrize("keys", [("x_val", "y_val"), ("x_validation", "y_validation"), ("dev_X", "dev_y")])
def test_every_array_is_used_or_named(keys):
    validation = dict(zip(keys, (X[50:], Y[50:]), strict=True))
    np.savez_compressed(
        "all.npz", x_train=X[:40], y_train=Y[:40], X_test=X[40:50], y_test=Y[40:50], ids=Y, **validation
    )
    dataset = nl.load_dataset("all.npz")
    np.testing.assert_array_equal(dataset.x[dataset.partition()[1]], X[50:])
    np.testing.assert_array_equal(dataset.x_test, X[40:50])
    assert (dataset.name, dataset.notes) == ("all", ("These arrays of all.npz are not used: ids.",))


def test_bad_npz_files(tmp_path):
    np.savez("keys.npz", images=X)
    np.savez("pickled.npz", x_train=X, y_train=Y.astype(object))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "keys.npz").read_bytes()[:100])
    causes = {
        "keys": "It holds: images",
        "pickled": "not objects",
        "cut": "not a whole .npz",
        "absent": "no file or folder",
    }
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=cause):
            nl.load_dataset(f"{name}.npz")
