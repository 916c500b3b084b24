import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import nlrelu_tf as nl
from nlrelu_tf.data import resizing

Y = np.arange(30) % 3


@given(st.integers(1, 20), st.integers(1, 20), st.sampled_from([(), (1,), (3,)]), st.sampled_from(["uint8", "float32"]))
def test_plain_images_keep_their_shade_type_and_label(height, width, channels, dtype):
    shades = (Y * 100 + 7).astype(dtype) + (0.5 if dtype == "float32" else 0)
    x = np.multiply.outer(shades, np.ones((6, 8, *channels), dtype))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(resizing, "_FLOATS_AT_ONCE", 2000)
        dataset = nl.load_dataset(nl.Dataset.from_arrays(x, Y), image_size=(height, width))
    assert (dataset.input_shape, dataset.x.dtype) == ((height, width, *channels), dtype)
    for images, labels in ((dataset.x, dataset.y), (dataset.x_test, dataset.y_test)):
        np.testing.assert_allclose(images, np.multiply.outer(shades[labels], np.ones(images.shape[1:])), rtol=1e-5)


def test_every_source_of_arrays_is_resized():
    x = np.random.default_rng(0).integers(0, 256, (30, 8, 8, 1), "uint8")
    np.savez("data.npz", x_train=x, y_train=Y)
    for source in ("digits", "data.npz", tf.data.Dataset.from_tensor_slices((x, Y))):
        dataset = nl.load_dataset(source, image_size=12)
        assert (dataset.input_shape, dataset.notes[0]) == ((12, 12, 1), "Images were resized from 8×8 to 12×12.")
    assert nl.load_dataset("digits", image_size=8).fingerprint == nl.load_dataset("digits").fingerprint


@pytest.mark.parametrize(
    ("shape", "size", "cause"),
    [((4,), 8, "applies to images"), ((4, 4), 10**6, "too large"), ((3, 32, 32), 28, "channels come first")],
)
def test_what_cannot_be_resized(shape, size, cause):
    with pytest.raises(ValueError, match=cause):
        nl.load_dataset(nl.Dataset.from_arrays(np.ones((30, *shape)), Y), image_size=size)


def test_targets_that_are_images_follow_or_are_refused():
    x = np.random.default_rng(0).random((30, 8, 8, 1))
    dataset = nl.load_dataset(nl.Dataset.from_arrays(x, x), image_size=4)
    assert dataset.y is dataset.x and dataset.y_test.shape == (6, 4, 4, 1)
    with pytest.raises(ValueError, match="not its targets"):
        nl.load_dataset(nl.Dataset.from_arrays(x, x > 0.5), image_size=4)
