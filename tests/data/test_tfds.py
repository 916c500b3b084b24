import socket

import pytest
import tensorflow_datasets as tfds

import nlrelu_tf as nl
from nlrelu_tf.data.sources import tfds as tfds_source
from nlrelu_tf.data.sources.tfds import _answers


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(tfds_source, "_answers", lambda url: False)


def test_real_mnist_keeps_its_original_order(real_data):
    mnist = nl.load_dataset("MNIST", real_data / "mnist")
    training, validation = mnist.partition()
    assert (list(mnist.y[:5]), list(mnist.y_test[:5])) == ([5, 0, 4, 1, 9], [7, 2, 1, 0, 4])
    assert (len(training), validation[0], len(validation), mnist.x_test.shape) == (
        50_000,
        50_000,
        10_000,
        (10_000, 28, 28, 1),
    )


@pytest.mark.parametrize(
    (
        "name",
        "shape",
    ),
    [("cifar10", (32, 32, 3)), ("Fashion-MNIST", (28, 28, 1))],
)
def test_named_sets_on_mock_data(name, shape):
    with tfds.testing.mock_data(num_examples=200):
        dataset = nl.load_dataset(name)
    assert (dataset.x.shape, dataset.num_classes) == ((200, *shape), 10)


def test_without_a_network_it_says_which_files_to_put_where():
    with pytest.raises(ValueError, match=r"(?s)doesn't answer.*--archive-dir.*cifar-10-binary.tar.gz"):
        nl.load_dataset("cifar10")


def test_a_silent_server_counts_as_no_network(monkeypatch):
    monkeypatch.setattr(tfds_source, "_CONNECT_SECONDS", 0.2)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert not _answers(f"http://127.0.0.1:{server.getsockname()[1]}/")


def test_damaged_and_missing_archives_are_named(tmp_path):
    (tmp_path / "train-images-idx3-ubyte.gz").write_text("cut short")
    with pytest.raises(ValueError, match="Put these files") as error:
        nl.load_dataset("mnist", tmp_path)
    assert "train-images-idx3-ubyte.gz is damaged" in str(error.value)
    assert "t10k-labels-idx1-ubyte.gz is missing" in str(error.value)


@pytest.mark.parametrize(("name", "cause"), [("mnst", "Did you mean mnist"), ("iris", "not an image classification")])
def test_other_names(name, cause):
    with pytest.raises(ValueError, match=cause):
        nl.load_dataset(name)
