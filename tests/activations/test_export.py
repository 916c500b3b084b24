import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from keras import layers

import nlrelu_tf as nl

X = np.random.default_rng(0).normal(size=(64, 16, 16, 1)).astype("float32")


@pytest.fixture
def model():
    model = keras.Sequential(
        [
            keras.Input((16, 16, 1)),
            layers.Conv2D(8, 3, activation=nl.nlrelu),
            layers.Conv2D(8, 3),
            nl.NLReLU(0.7, trainable_beta=True, per_channel=True),
            layers.Flatten(),
            layers.Dense(8, activation=nl.NLReLU(1.2)),
            layers.Dense(3),
        ]
    )
    model.layers[2].log_gain.assign(np.linspace(-0.5, 0.5, 8))
    model(X)
    return model


def run_litert(content):
    interpreter = Interpreter(model_content=content)
    (source,), (sink,) = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.resize_tensor_input(source["index"], X.shape)
    interpreter.allocate_tensors()
    assert not any(op["op_name"].startswith("Flex") for op in interpreter._get_ops_details())
    scale, zero = source["quantization"]
    interpreter.set_tensor(
        source["index"], np.clip(np.round(X / scale + zero), -128, 127).astype("int8") if scale else X
    )
    interpreter.invoke()
    scale, zero = sink["quantization"]
    return (interpreter.get_tensor(sink["index"]).astype(float) - zero) * (scale or 1)


def test_saved_model(model):
    model.export("saved", verbose=False)
    loaded = tf.saved_model.load("saved")
    np.testing.assert_allclose(loaded.serve(X), model(X), atol=1e-5)


def test_onnx(model):
    model.export("model.onnx", format="onnx", verbose=False)
    session = onnxruntime.InferenceSession("model.onnx")
    np.testing.assert_allclose(session.run(None, {session.get_inputs()[0].name: X})[0], model(X), atol=1e-5)


def test_litert_float(model):
    converted = tf.lite.TFLiteConverter.from_keras_model(model).convert()
    np.testing.assert_allclose(run_litert(converted), model(X), atol=1e-5)


@pytest.mark.skipif("litert" not in keras.Model.export.__doc__, reason="This Keras has no such format")
def test_litert_through_keras(model, tmp_path):
    model.export("model.tflite", format="litert", verbose=False)
    np.testing.assert_allclose(run_litert((tmp_path / "model.tflite").read_bytes()), model(X), atol=1e-5)


def test_litert_int8(model):
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([example[None]] for example in X)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    expected = model(X).numpy()
    np.testing.assert_allclose(run_litert(converter.convert()), expected, atol=0.05 * np.ptp(expected))
