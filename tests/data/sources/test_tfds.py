import re
import socket

import pytest
import tensorflow_datasets as tfds

import nlrelu_tf as nl
from nlrelu_tf.data.sources import tfds as tfds_source
from nlrelu_tf.data.sources.tfds import _answers
from nlrelu_tf.errors import InputError


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(tfds_source, "_answers", lambda url: False)


def test_real_mnist_keeps_its_original_order_and_is_decoded_once(real_data, monkeypatch):
    mnist = nl.load_dataset("MNIST", real_data / "mnist")
    training, validation = mnist.partition()
    assert (list(mnist.y[:5]), list(mnist.y_test[:5])) == ([5, 0, 4, 1, 9], [7, 2, 1, 0, 4])
    assert (len(training), validation[0], len(validation), mnist.x_test.shape) == (
        50_000,
        50_000,
        10_000,
        (10_000, 28, 28, 1),
    )
    monkeypatch.setattr(tfds_source, "decode_streams", None)
    assert nl.load_dataset("mnist").fingerprint == mnist.fingerprint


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


def test_only_the_archives_that_are_needed_are_named(tmp_path):
    with pytest.raises(ValueError, match=r"imagenette2-160.tgz is missing") as error:
        nl.load_dataset("imagenette/160px-v2", tmp_path, image_size=32)
    assert set(re.findall(r"imagenette[\w-]*\.tgz", str(error.value))) == {"imagenette2-160.tgz"}
    for folder in (tmp_path, None):
        with pytest.raises(InputError, match=r"(?s)by hand.*ILSVRC2012_img_train.tar"):
            nl.load_dataset("imagenet2012", folder, image_size=32)


@pytest.mark.parametrize(("name", "cause"), [("mnst", "Did you mean mnist"), ("iris", "not an image classification")])
def test_other_names(name, cause):
    with pytest.raises(ValueError, match=cause):
        nl.load_dataset(name)
