import keras
import numpy as np
import pytest
import tensorflow as tf

from nlrelu_tf.models.inspection import overriding
from nlrelu_tf.training.cpu.shortcuts import Shortcuts


@pytest.mark.parametrize(
    ("shape", "settings", "options", "applies"),
    [
        ((3, 4, 5, 6), {}, {}, True),
        ((2, 3, 4), {"center": False, "scale": False, "momentum": 0.5, "epsilon": 1e-7}, {}, True),
        ((2, 2, 3, 2, 4), {"axis": 4}, {}, True),
        ((1, 1, 4), {}, {}, True),
        ((3, 4, 5, 6), {"dtype": "mixed_bfloat16"}, {}, True),
        ((3, 4, 5, 6), {"dtype": "mixed_float16"}, {}, True),
        ((3, 4, 5, 6), {"dtype": "float64"}, {}, False),
        ((3, 4, 5, 6), {"axis": 1}, {}, False),
        ((3, 4, 5, 6), {"trainable": False}, {}, False),
        ((3, 4, 5, 6), {}, {"training": False}, False),
        ((2, 2, 4), {}, {"mask": np.array([[True, False], [True, True]])}, False),
    ],
)
def test_outputs_gradients_and_moving_statistics_are_keras_own(shape, settings, options, applies):
    random = np.random.default_rng(0)
    layer = keras.layers.BatchNormalization(**settings)
    layer.build(shape)
    start = [random.uniform(0.5, 1.5, weight.shape) for weight in layer.weights]
    # A mean far above the deviation would show a variance taken in one pass.
    x, upstream = (tf.cast(random.normal(mean, size=shape), layer.compute_dtype) for mean in (50, 0))

    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, **{"training": True, **options})
        return y, *tape.gradient(y, [x, *layer.trainable_weights], upstream)

    layer.set_weights(start)
    expected = [*step(x), *layer.get_weights()]
    layer.set_weights(start)
    with overriding("call", Shortcuts(layer, fused=False).calls):
        traced = tf.function(step, autograph=False).get_concrete_function(x)
    tolerance = 2e-2 if layer.compute_dtype.endswith("16") else 2e-4
    for got, wanted in zip([*traced(x), *layer.get_weights()], expected, strict=True):
        assert got.dtype == wanted.dtype
        np.testing.assert_allclose(np.asarray(got, float), np.asarray(wanted, float), rtol=tolerance, atol=tolerance)
    assert any(operation.type.startswith("FusedBatchNorm") for operation in traced.graph.get_operations()) == applies
