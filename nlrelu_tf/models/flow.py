"""How values flow through a model, seen by tracing it once. It is the same for every way of writing a model."""

import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import keras

from nlrelu_tf.errors import blaming_input
from nlrelu_tf.internals.variables import own_weights
from nlrelu_tf.models.inspection import (
    Address,
    addresses,
    has_call,
    is_stock,
    members,
    model_inputs,
    overriding,
    usable_names,
    with_item,
)

# A layer or operation itself, with an empty address, or a function that it holds.
Place = tuple[Any, Address]
# `move` rearranges or casts values, `shift` and `scale` apply a constant, and `product` multiplies computed values.
# `unseen` is arithmetic in a layer's own code, which only TensorFlow shows.
Role = Literal["move", "shift", "scale", "product", "unseen", "other"]

# Keras's classes and TensorFlow's ops.
_MOVES = frozenset(
    {"Reshape", "Flatten", "Squeeze", "ExpandDims", "Permute", "Transpose", "Moveaxis", "Swapaxes", "Ravel"}
    | {"Identity", "Cast", "EnsureShape", "Dropout", "BroadcastTo", "Tile", "Repeat", "RepeatVector"}
    | {"Concatenate", "ConcatV2", "Stack", "Pack", "Split", "SplitV", "Unstack", "Unpack", "GetItem", "StridedSlice"}
    | {"Slice", "DepthToSpace", *(f"{name}{rank}D" for name in ("Cropping", "UpSampling") for rank in (1, 2, 3))}
)
_SUMS = frozenset({"Add", "AddV2", "Subtract", "Sub"})
_PRODUCTS = frozenset({"Multiply", "Mul", "Divide", "TrueDivide", "RealDiv", "Rescaling"})


@dataclass(eq=False)
class Step:
    """One computation on the way from the inputs."""

    role: Role
    sources: list["Step"]
    weights: list[keras.Variable] = field(default_factory=list)
    consumers: list["Step"] = field(default_factory=list)
    is_output: bool = False

    def __post_init__(self) -> None:
        for source in self.sources:
            source.consumers.append(self)


@dataclass(frozen=True)
class Call:
    """One use of a layer, operation or function.

    Attributes:
        order: How many calls began before it.
        shape: That of its input, if it took one tensor and nothing else, and returned one of that shape.
    """

    order: int
    source: Step | None
    result: Step | None
    shape: tuple[int | None, ...] | None
    dtype: str | None


@dataclass
class Flow:
    """The calls of each place, and what a TensorFlow graph took from outside."""

    calls: dict[Place, list[Call]] = field(default_factory=lambda: defaultdict(list))
    captures: list[Any] = field(default_factory=list)


def functions_of(layer: Any) -> dict[Address, Callable[..., Any]]:
    """The functions that a layer holds, some of which may be activations."""
    if not isinstance(layer, keras.Layer) or type(layer) in (keras.layers.Activation, keras.layers.Lambda):
        return {}
    return {
        address: item
        for address, item in members(layer)
        if callable(item)
        and (inspect.isroutine(item) or hasattr(item, "func") or hasattr(item, "__wrapped__"))
        and not inspect.ismethod(item)
        and item is not keras.activations.linear
    }


def trace_flow(model: keras.Model, inputs: Any) -> Flow:
    """Traces the model in training mode, without computing anything, and then any inner model that it didn't call."""
    operations = list(addresses(model))
    recorder = _Recorder()
    with recorder.watching(operations), usable_names(model):
        if has_call(model):
            recorder.trace(model, inputs)
        for inner in operations[1:]:
            is_uncalled = isinstance(inner, keras.Model) and (inner, ()) not in recorder.flow.calls
            if is_uncalled and has_call(inner) and (inner_inputs := model_inputs(inner)) is not None:
                recorder.trace(inner, inner_inputs)
    return recorder.flow


def _trace_abstractly(function: Callable[[Any], Any], inputs: Any) -> None:
    """Calls a function on the backend's tensors without values, as Keras does to find an output's shape."""
    operation = keras.Operation(name="trace")
    operation.call = function
    try:
        operation.compute_output_spec(inputs)
    except Exception as error:
        raise error.__context__ or error from None  # Keras adds advice that is about this operation.


@dataclass
class _Frame:
    """A call in progress. Inside one of Keras's own layers, `entry` stands for all that isn't seen."""

    owner: Any
    entry: Step | None
    inner: list[Step] = field(default_factory=list)


class _Recorder:
    def __init__(self) -> None:
        self.flow = Flow()
        self._frames: list[_Frame] = []
        # Holding each tensor keeps its id from being used again.
        self._known: dict[int, tuple[Any, Step | None]] = {}
        self._count = 0

    @contextmanager
    def watching(self, operations: list[Any]) -> Iterator[None]:
        attributes: dict[str, dict[Any, Any]] = defaultdict(dict)
        for owner in operations:
            for address, function in functions_of(owner).items():
                name = str(address[0])
                held = attributes[name].get(owner, vars(owner)[name])
                attributes[name][owner] = with_item(held, address[1:], self._watch((owner, address), function))
            attributes["call"][owner] = self._watch((owner, ()), _plain_call(owner))
        with ExitStack() as stack:
            for name, values in attributes.items():
                stack.enter_context(overriding(name, values))
            yield

    def trace(self, model: keras.Model, inputs: Any) -> None:
        def run(tensors: Any) -> list[Any]:
            self._frames, self._known = [_Frame(model, None)], {}
            for tensor in _tensors_in(tensors):
                self._known[id(tensor)] = tensor, Step("other", [])
            outputs = _tensors_in(model(tensors, training=True))
            for step in self._origins(outputs):
                step.is_output = True
            for tensor in outputs[:1]:
                self.flow.captures += getattr(getattr(tensor, "graph", None), "external_captures", ())
            return outputs

        given = keras.tree.map_structure(lambda x: f"{x.dtype}{list(x.shape)}", inputs)
        with blaming_input(f"Model {model.name!r} can't be called on inputs of {given}"):
            _trace_abstractly(run, inputs)

    def _watch(self, place: Place, function: Callable[..., Any]) -> Callable[..., Any]:
        owner, address = place
        is_open = isinstance(owner, keras.Model | keras.layers.Lambda) or not is_stock(owner)

        def watched(*args: Any, **kwargs: Any) -> Any:
            order, self._count = self._count, self._count + 1
            tensors = _tensors_in((args, kwargs))
            sources = self._origins(tensors)
            entry = None
            if address:
                entry = Step("other", sources)
            elif not is_open:
                entry = Step(_role(type(owner).__name__, sources), sources, getattr(owner, "weights", []))
            self._frames.append(_Frame(owner, entry))
            try:
                outputs = function(*args, **kwargs)
                results = self._results(_tensors_in(outputs))
            finally:
                self._frames.pop()
            self._frames[-1].inner += results
            settings = [value for name, value in kwargs.items() if name not in ("training", "mask")]
            shape = dtype = None
            is_unary = len(args) + len(settings) == 1 and tensors and _is_tensor(outputs)
            if is_unary and _shape_of(tensors[0]) == _shape_of(outputs):
                shape, dtype = _shape_of(outputs), keras.backend.standardize_dtype(tensors[0].dtype)
            call = Call(order, next(iter(sources), None), next(iter(results), None), shape, dtype)
            self.flow.calls[place].append(call)
            return outputs

        vars(watched)["autograph_info__"] = None  # What `do_not_convert` does, without importing TensorFlow.
        return watched

    def _results(self, tensors: list[Any]) -> list[Step]:
        frame = self._frames[-1]
        if frame.entry is not None:
            # A wrapper or a recurrent layer gathers what its inner layer returned last.
            last = [step for step in frame.inner if not step.consumers]
            for tensor in tensors:
                if id(tensor) not in self._known:
                    self._known[id(tensor)] = tensor, Step("move", last) if last else frame.entry
        return self._origins(tensors)

    def _origins(self, tensors: Iterable[Any]) -> list[Step]:
        """The steps that computed the tensors. A constant has none."""
        return [step for tensor in tensors if (step := self._origin(tensor)) is not None]

    def _origin(self, tensor: Any) -> Step | None:
        frame = self._frames[-1]
        if id(tensor) in self._known:
            return self._known[id(tensor)][1]
        if frame.entry is not None or not _is_float(tensor):
            return frame.entry
        weights = own_weights(frame.owner) if isinstance(frame.owner, keras.Layer) else []
        if hasattr(tensor, "op"):
            self._follow_ops(tensor, weights)
        else:
            self._known[id(tensor)] = tensor, self._guess(tensor, weights)
        return self._known[id(tensor)][1]

    def _follow_ops(self, tensor: Any, weights: list[keras.Variable]) -> None:
        """Walks back through TensorFlow's graph to tensors that are known."""
        pending = [tensor]
        while pending:
            op = pending[-1].op
            inputs = [x for x in op.inputs if id(x) in self._known or _is_float(x)]
            if unknown := [x for x in inputs if id(x) not in self._known]:
                pending += unknown
                continue
            sources, current = self._origins(inputs), pending.pop()
            if id(current) not in self._known:
                step = Step(_role(op.type, sources), sources, weights) if sources else None
                self._known[id(current)] = current, step

    def _guess(self, tensor: Any, weights: list[keras.Variable]) -> Step | None:
        """Without a graph, takes a tensor to come from the latest one of its size, or else from the latest."""
        earlier = [(known, step) for known, step in reversed(self._known.values()) if step is not None]
        alike = next((step for known, step in earlier if _size_of(known) == _size_of(tensor)), None)
        if isinstance(self._frames[-1].owner, keras.Sequential | keras.Function):  # Only a cast goes unseen here.
            return alike and Step("move", [alike])
        return Step("unseen" if alike and not weights else "other", [alike or earlier[0][1]], weights)


def _plain_call(owner: Any) -> Callable[..., Any]:
    """A `tf.function` would hide its inside, and remember this trace."""
    function = getattr(type(owner).call, "python_function", None)
    if function is None:
        return owner.call
    import tensorflow as tf

    with suppress(Exception):  # AutoGraph needs the source, and `tf.function` too does without it.
        function = tf.autograph.to_graph(function)
    return partial(function, owner)


def _role(name: str, sources: list[Step]) -> Role:
    if name in _SUMS and len(sources) == 1:
        return "shift"
    if name in _PRODUCTS:
        return "scale" if len(sources) == 1 else "product"
    return "move" if name in _MOVES else "other"


def _is_tensor(item: Any) -> bool:
    return keras.ops.is_tensor(item) and not isinstance(item, keras.Variable)


def _tensors_in(values: Any) -> list[Any]:
    return [item for item in keras.tree.flatten(values) if _is_tensor(item)]


def _is_float(tensor: Any) -> bool:
    return "float" in str(tensor.dtype)


def _size_of(tensor: Any) -> int:
    return math.prod(size or 1 for size in _shape_of(tensor) or ())


def _shape_of(tensor: Any) -> tuple[int | None, ...] | None:
    if getattr(tensor.shape, "rank", 0) is None:
        return None
    return tuple(size if isinstance(size, int) else None for size in tensor.shape)
