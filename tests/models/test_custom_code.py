import types

import numpy as np
import pytest
import tensorflow as tf

from nlrelu_tf.models.custom_code import behaviour_of


def in_module(value):
    helpers = types.ModuleType("helpers")
    exec(f"import numpy\nunused = object()\ndef scale(x): return {value} * x", vars(helpers))
    return lambda x: helpers.scale(x)


def in_settings(value):
    settings = types.SimpleNamespace(gain=value)
    return lambda x: settings.gain * x


def in_array(value):
    constants = [np.full(3, value), tf.constant(value)]
    return lambda x: constants[0] * x


def in_decorated_method(value):
    class Layer:
        @tf.function
        def call(self, x):
            return value * x

    return Layer


@pytest.mark.parametrize("make", [in_module, in_settings, in_array, in_decorated_method])
def test_a_change_is_seen_wherever_the_code_keeps_it(make):
    assert behaviour_of(make(2)) == behaviour_of(make(2)) != behaviour_of(make(3))
