"""Exact copies of live Keras objects.

Keras copies a model through its config, which loses whatever the config doesn't mention. A snapshot pickles the
objects' own attributes. Its bytes only pass between this package's processes, and are never stored.
"""

import enum
import functools
import io
import pickle
import sys
import types
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras.src.models.model import inject_functional_model_class
from keras.src.utils.tracking import Tracker

from nlrelu_tf.errors import InputError
from nlrelu_tf.internals.variables import allocate

_KERAS_BASES = (keras.Operation, keras.Metric, keras.Loss, keras.Optimizer)
_CONTAINERS = (list, dict, set)
# TensorFlow puts an attribute's containers in these, for its checkpoints.
_WRAPPERS: dict[str, type] = {"ListWrapper": list, "_DictWrapper": dict, "_TupleWrapper": tuple}
# What earlier calls left behind. The outbound nodes also lead to other models that share a layer.
_BLANKS: dict[str, Callable[[], Any]] = {
    **dict.fromkeys(["train_function", "test_function", "predict_function", "_eval_epoch_iterator"], lambda: None),
    **dict.fromkeys(["_distribute_strategy", "_distribution_strategy", "_jax_state"], lambda: None),
    **dict.fromkeys(["_losses", "_losses_override", "_outbound_nodes"], list),
    "_loss_ids": set,
}


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot:
    """An object as it was at one moment. It travels by cloudpickle. Optimisers and metrics come back afresh.

    Attributes:
        records: A pickle of the object, then one for each part: a layer, node, variable or other object of Keras's.
            Parts refer to one another by number, as a deep network would otherwise exhaust the stack.
        classes: The class of each part.
        former_ids: The `id` that each part had.
        code: The classes, functions and modules that the parts use. Copies share them with the original.
        values: The value of each variable, by its number.
        undecayed: For each optimiser, the variables that it excludes from weight decay.
    """

    records: bytes
    classes: list[type]
    former_ids: list[int]
    code: list[Any]
    values: dict[int, np.ndarray]
    undecayed: dict[int, list[int]]

    @classmethod
    def of(cls, root: Any) -> "Snapshot":
        return cls.with_parts(root)[0]

    @classmethod
    def with_parts(cls, root: Any) -> tuple["Snapshot", list[Any]]:
        """Also returns the originals of a copy's `parts`."""
        file = io.BytesIO()
        writer = _Writer(file)
        writer.write(root)
        parts = writer.parts
        variables = {n: part for n, part in enumerate(parts) if _is_allocated(part)}
        values = {number: np.asarray(keras.ops.convert_to_numpy(part.value)) for number, part in variables.items()}
        optimizers = [part for part in parts if isinstance(part, keras.Optimizer)]
        counters = {id(optimizer._iterations) for optimizer in optimizers}
        values |= {n: np.zeros_like(values[n]) for n, part in variables.items() if id(part) in counters}
        undecayed = {
            number: [n for n, variable in variables.items() if part._var_key(variable) in excluded]
            for number, part in enumerate(parts)
            if isinstance(part, keras.Optimizer) and (excluded := getattr(part, "_exclude_from_weight_decay", None))
        }
        classes = [type(part) for part in parts]
        return cls(file.getvalue(), classes, list(map(id, parts)), writer.code, values, undecayed), parts

    @property
    def code_modules(self) -> frozenset[str]:
        """The modules outside Keras and this package whose classes and functions it holds."""
        names = (str(getattr(item, "__module__", getattr(item, "__name__", ""))) for item in self.classes + self.code)
        libraries = {"keras", "tensorflow", "numpy", "nlrelu_tf", "None", *sys.stdlib_module_names}
        return frozenset(name for name in names if name.partition(".")[0] not in libraries)

    def load(self, into: Any = None) -> "Copy":
        """A copy whose variables aren't allocated yet. The object `into` turns into the root, wherever it is held."""
        parts: list[Any] = [object.__new__(kind) for kind in self.classes]
        if into is not None:
            vars(into).clear()
            object.__setattr__(into, "__class__", self.classes[0])
            parts[0] = into
        reader = _Reader(io.BytesIO(self.records), parts, self.code)
        root = reader.load()
        for part in parts:
            vars(part).update(reader.load())
        new_ids = {str(former): id(part) for former, part in zip(self.former_ids, parts, strict=True)}
        for wrapper, contents in reader.unfilled:
            wrapper.__init__(_without_slots(contents) if isinstance(contents, list) else contents)
        for part in parts:
            _reconnect(part, new_ids)
        for number, value in self.values.items():
            parts[number]._initializer = functools.partial(stored_value, value)
        return Copy(root, parts, self.undecayed)

    def restore(self) -> Any:
        """A copy that is ready for use."""
        return self.load().allocate()


@dataclass(frozen=True, eq=False, repr=False)
class Copy:
    root: Any
    parts: list[Any]
    undecayed: dict[int, list[int]]

    def allocate(self) -> Any:
        """Gives the variables their values, and returns the root."""
        layers = [part for part in self.parts if isinstance(part, keras.Layer)]
        # A backend's variable that is made frozen gets no gradient, even after `layer.trainable = True`.
        frozen = [variable for layer in layers for variable in layer._trainable_variables if not variable.trainable]
        for variable in frozen:
            variable._trainable = True
        allocate(part for part in self.parts if isinstance(part, keras.Variable))
        for variable in frozen:
            variable.trainable = False
        for number, excluded in self.undecayed.items():
            optimizer = self.parts[number]
            vars(optimizer)["_exclude_from_weight_decay"] = {optimizer._var_key(self.parts[n]) for n in excluded}
        for metric in self.parts:
            if isinstance(metric, keras.Metric):
                metric.reset_state()
        return self.root


def stored_value(value: np.ndarray, shape: Any, dtype: Any = None) -> Any:
    """With its first argument bound, an initialiser."""
    # Only TensorFlow is sure to copy the array before it trains it.
    return keras.ops.convert_to_tensor(value if keras.backend.backend() == "tensorflow" else value.copy(), dtype)


def _is_allocated(part: Any) -> bool:
    return isinstance(part, keras.Variable) and part._value is not None


def _is_part(kind: type) -> bool:
    if issubclass(kind, (*_CONTAINERS, tuple, type, enum.Enum)):
        return False
    return issubclass(kind, _KERAS_BASES) or (str(kind.__module__).startswith("keras.") and kind.__dictoffset__ != 0)


def _is_leftover(kind: type) -> bool:
    """Whether this is a record of an earlier `fit`, or a tensor of an earlier trace."""
    return kind is keras.callbacks.History or kind.__name__ == "SymbolicTensor" or kind.__name__.endswith("Tracer")


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO):
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.parts: list[Any] = []
        self.code: list[Any] = []
        self._references: dict[int, tuple[str, int]] = {}
        self._templates: dict[tuple[int, int], types.FunctionType] = {}

    def write(self, root: Any) -> None:
        self._record(root, root)
        for part in self.parts:  # The list grows as parts are met.
            self._record(part, self._state_of(part))

    def _record(self, holder: Any, content: Any) -> None:
        try:
            self.dump(content)
        except (TypeError, ValueError, AttributeError, pickle.PicklingError, RuntimeError) as error:
            name = getattr(holder, "name", type(holder).__name__)
            raise InputError(f"{name!r} holds something that can't be copied: {error}") from error

    def persistent_id(self, item: Any) -> tuple[str, int] | None:
        kind = type(item)
        if kind in (str, int, bool, float, list, dict, tuple) or item is None:
            return None
        if item is _Unfilled:
            return "marker", 2
        if id(item) not in self._references:
            if _is_leftover(kind):
                return "marker", 0
            if _is_part(kind):
                self._add("part", self.parts, item)
                if isinstance(item, keras.Optimizer):
                    self._references |= {id(slot): ("marker", 1) for slot in _slots_of(item)}
            elif issubclass(kind, type | types.ModuleType) or (kind is types.FunctionType and _is_shared(item)):
                self._add("code", self.code, item)
        return self._references.get(id(item))

    def _add(self, table: str, items: list[Any], item: Any) -> None:
        self._references[id(item)] = table, len(items)
        items.append(item)

    def _state_of(self, part: Any) -> dict[str, Any]:
        state = dict(vars(part))
        if isinstance(part, keras.Variable):
            state["_value"] = None
        elif isinstance(part, _KERAS_BASES):
            state |= {name: blank() for name, blank in _BLANKS.items() if name in state}
        if "_torch_params" in state.get("_modules", ()):  # Keras gathers these again when they are asked for.
            state["_modules"] = {name: item for name, item in state["_modules"].items() if name != "_torch_params"}
        if isinstance(part, keras.Optimizer):
            state["_trainable_variables_indices"] = {}
            state["built"] = False
        return state

    def reducer_override(self, item: Any) -> Any:
        kind = type(item)
        if kind is types.FunctionType:
            return self._reduce_function(item)
        if kind is types.MethodType:
            return types.MethodType, (item.__func__, item.__self__)
        if kind is types.CellType:
            return _reduce_cell(item)
        if kind is weakref.ref:
            return weakref.ref, (item(),)
        if kind is types.MappingProxyType:
            return kind, (dict(item),)
        if issubclass(kind, _CONTAINERS) and kind.__module__ == Tracker.__module__:
            return kind, (dict(item) if isinstance(item, dict) else list(item),), vars(item)
        if kind.__name__ in _WRAPPERS:
            contents = item._storage if kind.__name__ == "ListWrapper" else item.__wrapped__
            return _empty_wrapper, (kind, contents, _Unfilled)
        if str(kind.__module__).startswith("tensorflow."):
            return _reduce_tensorflow(item)
        return NotImplemented

    def _reduce_function(self, function: types.FunctionType) -> Any:
        """A function is copied with what it closes over, so that `lambda x: self.dense(x)` calls the copy's layer."""
        held = _held_globals(function)
        key = id(function.__code__), id(function.__globals__)
        if key not in self._templates:
            names = {name: item for name, item in function.__globals__.items() if name not in held} if held else None
            cells = tuple(types.CellType() for _ in function.__closure__ or ())
            self._templates[key] = types.FunctionType(function.__code__, names or function.__globals__, closure=cells)
            self._add("code", self.code, self._templates[key])
        attributes = ("__name__", "__qualname__", "__module__", "__defaults__", "__kwdefaults__", "__dict__")
        state = {name: getattr(function, name) for name in attributes}
        return _function_like, (self._templates[key], function.__closure__, held), (None, state)


def _slots_of(optimizer: keras.Optimizer) -> list[keras.Variable]:
    """The variables that building the optimiser made."""
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    own = [vars(each).get(name) for each in (optimizer, inner) for name in ("_iterations", "_learning_rate")]
    return [v for v in optimizer.variables if not any(v is kept for kept in own)] if optimizer.built else []


def _held_globals(function: types.FunctionType) -> dict[str, Any]:
    """The layers and variables that a function names as globals, as is common in a notebook."""
    found = ((name, function.__globals__.get(name)) for name in function.__code__.co_names)
    return {name: item for name, item in found if issubclass(type(item), keras.Layer | keras.Variable)}


def _is_shared(function: types.FunctionType) -> bool:
    """Whether a copy can use the very same function."""
    if _held_globals(function):
        return False
    found: Any = sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is function


def _function_like(template: types.FunctionType, closure: Any, held: dict[str, Any]) -> types.FunctionType:
    names = template.__globals__ | held if held else template.__globals__
    return types.FunctionType(template.__code__, names, closure=closure)


def _reduce_cell(cell: types.CellType) -> Any:
    try:
        return types.CellType, (), (None, {"cell_contents": cell.cell_contents})
    except ValueError:
        return types.CellType, ()


def _reduce_tensorflow(item: Any) -> Any:
    import tensorflow as tf

    if isinstance(item, tf.types.experimental.PolymorphicFunction):
        options = {"input_signature": item.input_signature, "jit_compile": item._jit_compile}
        return functools.partial(tf.function, **options), (item.python_function,)
    if isinstance(item, tf.lookup.StaticHashTable | tf.lookup.experimental.MutableHashTable):
        return _lookup_table, (type(item), *item.export(), item._default_value)
    return NotImplemented


def _lookup_table(kind: type, keys: Any, values: Any, default: Any) -> Any:
    import tensorflow as tf

    if issubclass(kind, tf.lookup.StaticHashTable):
        return kind(tf.lookup.KeyValueTensorInitializer(keys, values), default)
    table = kind(keys.dtype, values.dtype, default)
    table.insert(keys, values)
    return table


class _Slot:
    """Stands for a variable of an optimiser's, which building it will make again."""


class _Unfilled:
    """Stands for the reader's list of the wrappers that are still to be filled."""


def _empty_wrapper(kind: type, contents: Any, unfilled: list[tuple[Any, Any]]) -> Any:
    """A wrapper looks into the layers that it is given, which are still empty."""
    unfilled.append((kind(_WRAPPERS[kind.__name__]()), contents))
    return unfilled[-1][0]


class _Reader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, parts: list[Any], code: list[Any]):
        super().__init__(file)
        self.unfilled: list[tuple[Any, Any]] = []
        self._tables: dict[str, Any] = {"part": parts, "code": code, "marker": [None, _Slot, self.unfilled]}

    def persistent_load(self, reference: tuple[str, int]) -> Any:
        return self._tables[reference[0]][reference[1]]


def _without_slots(items: list[Any]) -> list[Any]:
    if any(item is _Slot for item in items):
        items[:] = [item for item in items if item is not _Slot]
    return items


def _reconnect(part: Any, new_ids: dict[str, int]) -> None:
    """Mends what Keras keeps by `id`, or takes from where an object is made."""
    state = vars(part)
    if isinstance(part, Tracker):
        for name, (_, store) in part.config.items():
            part.stored_ids[name] = set(map(id, _without_slots(store)))
    if "_nodes_by_depth" in state and not isinstance(part, keras.Function):
        # A subclass that builds a graph only gets that base class when it is first constructed in a process.
        inject_functional_model_class(type(part))
    if isinstance(part, keras.Function):
        keys = (key.partition("_") for key in part._nodes)
        state["_nodes"] = {f"{new_ids[former]}_{call}" for former, _, call in keys}
    if isinstance(part, keras.Optimizer):
        state["_trainable_variables"] = []
    if "_distribute_strategy" in state or "_distribution_strategy" in state:
        import tensorflow as tf

        if isinstance(part, keras.Optimizer):
            state["_distribution_strategy"] = tf.distribute.get_strategy()
        elif tf.distribute.has_strategy():
            state["_distribute_strategy"] = tf.distribute.get_strategy()
