import numpy as np
import pytest
import tensorflow as tf

from nlrelu_tf.internals.fingerprint import fingerprint


def of(function, **options):
    return fingerprint(tf.function(function).get_concrete_function(tf.TensorSpec([None])), **options)


def captured(value):
    tensor = tf.fill([1000], value)
    return lambda x: x * tensor


def variable(value):
    held = tf.Variable(value, trainable=False)
    return lambda x: x * held


def table(value):
    held = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [value]), 0.0)
    return lambda x: held[tf.cast(x, tf.int32)]


def gradient_of_a_loop(value):
    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            (y,) = tf.while_loop(lambda y: y[0] < 9, lambda y: [tf.sin(y) * value], [x])
        return tape.gradient(y, x)

    return step


@pytest.mark.parametrize(
    "make",
    [
        lambda value: lambda x: x * np.full(3, value, "float32"),
        lambda value: lambda x: tf.nn.leaky_relu(x, value),
        lambda value: tf.function(lambda x: tf.cond(x[0] > 0, lambda: x * value, lambda: x)),
        gradient_of_a_loop,
        captured,
        variable,
        table,
    ],
)
def test_a_change_is_seen_wherever_the_graph_keeps_it(make):
    assert of(make(2.0)) == of(make(2.0)) != of(make(3.0))
    assert of(make(2.0)) is not None


def test_names_op_seeds_and_ignored_variables_do_not_count():
    def hashed(name, number):
        weight = tf.Variable(float(number), name=name)

        def step(x):
            y = tf.multiply(x, weight, name=name)
            tf.debugging.assert_positive(y)
            return tf.nn.dropout(y, 0.5, seed=number)

        return of(step, ignoring=[weight])

    assert hashed("a", 1) == hashed("b", 2)


def test_one_draw_used_twice_is_not_two_draws():
    def twice(x):
        first, second = tf.random.normal([]), tf.random.normal([])
        return first * x + second

    def once(x):
        first, _ = tf.random.normal([]), tf.random.normal([])
        return first * x + first

    assert of(twice) != of(once)


def test_a_graph_that_calls_python_has_none():
    assert of(tf.function(lambda x: tf.numpy_function(np.tanh, [x], tf.float32))) is None
