"""Finds a model's activations, and says which to replace and why the others stay."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import keras

from nlrelu_tf.activations.kinds import CAPPED, RECTIFIERS, Kind, kind_of
from nlrelu_tf.errors import InputError
from nlrelu_tf.models.fixed_code import rectifiers_in_code
from nlrelu_tf.models.flow import Call, Flow, Step, functions_of, trace_flow
from nlrelu_tf.models.inspection import Address, addresses, all_layers, follow, has_call, is_stock, model_inputs
from nlrelu_tf.models.selection import Wanted, Where, as_predicate, own_name

_NAMES_SHOWN = 4
_GATE = "a gate"
_OUTPUT = "an output's activation"
_FIXED = "fixed in a layer's code; make it an attribute of that layer"
_UNSEEN = "it may be a gate; select it with `where`"
_FROZEN = "in a frozen part; select it with `where`"
_PASSING = ("move", "shift", "scale", "unseen")


@dataclass(frozen=True)
class Site:
    """A place where a model has an activation.

    Attributes:
        name: That of the layer that is the activation, or that holds it.
        address: Where that layer or bare operation is in the model.
        inside: Where it holds the activation's function, such as `("activation",)`. Empty if it is the activation.
        shapes: The shapes that it was called on.
        dtype: The type that it was called on.
        left: Why it isn't replaced, or None if it is.
    """

    name: str
    address: Address
    inside: Address
    kind: Kind
    shapes: tuple[tuple[int | None, ...], ...]
    dtype: str | None
    left: str | None

    def layer_in(self, model: keras.Model) -> Any:
        return follow(model, self.address)[-1]


@dataclass(frozen=True)
class Sites:
    """Each in the order in which the model calls them."""

    replaced: tuple[Site, ...]
    left: tuple[Site, ...]

    def describe(self, verb: str) -> list[str]:
        """A line for what is replaced, and one for each reason to leave some."""
        lines = [f"{verb} {_by_kind(self.replaced)}."] if self.replaced else []
        for reason in dict.fromkeys(site.left for site in self.left):
            lines.append(f"Left {_by_kind(tuple(site for site in self.left if site.left == reason))}: {reason}.")
        return lines

    def require_some(self, name: str) -> None:
        if not self.replaced:
            raise InputError(" ".join([f"Model {name!r} has no hidden activation to replace.", *self.describe("")]))


def _by_kind(sites: tuple[Site, ...]) -> str:
    parts = []
    for kind in dict.fromkeys(site.kind.name for site in sites):
        names = [site.name for site in sites if site.kind.name == kind]
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        parts.append(f"{len(names)} {kind} ({', '.join(names[:_NAMES_SHOWN])}{more})")
    return ", ".join(parts)


def find_sites(model: keras.Model, inputs: Any = None, *, replace: Any = None, where: Where = None) -> Sites:
    """The activations of a built model, which isn't changed.

    Args:
        model: Any Keras model.
        inputs: A nest of `keras.KerasTensor`. By default, like those that the model was built for.
        replace: As in `replace_activations`.
        where: As in `replace_activations`.
    """
    return sites_in(model, trace_flow(model, required_inputs(model, inputs)), replace, where)


def required_inputs(model: Any, inputs: Any) -> Any:
    if not isinstance(model, keras.Model):
        raise InputError(f"Expected a keras.Model. Received: {type(model).__name__}")
    inputs = model_inputs(model) if inputs is None else inputs
    if inputs is None and has_call(model):
        raise InputError(f"Model {model.name!r} has no input shape yet. Start it with keras.Input(shape), or call it.")
    return inputs


def sites_in(
    model: keras.Model,
    flow: Flow,
    replace: Any,
    where: Where,
    *,
    leave_frozen: bool = False,
    originals: Mapping[int, Any] | None = None,
) -> Sites:
    """If `model` is a copy, `originals` has the user's layers, which `where` is about, by the `id` of their copies."""
    wanted = Wanted.parse(replace)
    operations = addresses(model)
    selected = _selected({each: (originals or {}).get(id(each), each) for each in operations}, where)
    found: list[tuple[float, Site]] = []
    present: set[str] = set()
    covered: set[Any] = set()  # The layers inside an activation go with it.
    for owner, address in operations.items():
        if owner in covered:
            continue
        is_activation = False
        for inside, item, kind in _candidates(owner, flow, wanted) if address or functions_of(owner) else ():
            calls = flow.calls.get((owner, inside), [])
            present.add(own_name(item))
            left = _reason_to_stay(inside, kind, calls, where is not None)
            if left is None and not wanted.includes(item, kind):
                left = "`replace` doesn't name it"
            elif left is None and owner not in selected:
                left = "not selected by `where`"
            elif left is None and leave_frozen and where is None and _is_frozen(owner, calls):
                left = _FROZEN
            shapes = tuple(dict.fromkeys(call.shape for call in calls if call.shape is not None))
            site = Site(
                _name_of(model, address), address, inside, kind, shapes, calls[0].dtype if calls else None, left
            )
            found.append((calls[0].order if calls else float("inf"), site))
            is_activation |= left is None or kind.name in RECTIFIERS
            if not inside and isinstance(owner, keras.Layer):
                covered.update(all_layers(owner))
        if not (is_activation and (is_stock(owner) or owner in covered)):
            fixed = (Site(owner.name, address, (), Kind(name), (), None, _FIXED) for name in rectifiers_in_code(owner))
            found += [(float("inf"), site) for site in fixed]
    if unknown := wanted.unknown_names(present):
        raise InputError(
            f"replace names {unknown}, which the model doesn't have. It takes 'rectifiers', kinds such as relu, gelu "
            "or tanh, and the names of your own functions and layer classes that keep their input's shape."
        )
    sites = [site for _, site in sorted(found, key=lambda pair: pair[0])]
    return Sites(tuple(site for site in sites if not site.left), tuple(site for site in sites if site.left))


def _name_of(model: keras.Model, address: Address) -> str:
    """Every recurrent cell of a kind has the same name, so a cell goes by its layer's."""
    return follow(model, address[:-1] if address[-1:] == ("cell",) else address)[-1].name


def _selected(originals: dict[Any, Any], where: Where) -> set[Any]:
    """Selecting a nested model or a wrapper selects all inside it."""
    if where is None:
        return set(originals)
    predicate = as_predicate(where, list(originals.values()))
    selected: set[Any] = set()
    # A function of a layer isn't asked about the whole model, which `layer.name != "x"` would select.
    for operation, original in list(originals.items())[callable(where) and not isinstance(where, keras.Layer) :]:
        if operation not in selected and not isinstance(operation, keras.layers.InputLayer) and predicate(original):
            selected.update(addresses(operation))
    return selected


def _candidates(owner: Any, flow: Flow, wanted: Wanted) -> Iterator[tuple[Address, Any, Kind]]:
    """The activation that `owner` is, or else those that it holds."""
    calls = flow.calls.get((owner, ()), [])
    keeps_shape = all(call.shape is not None for call in calls)
    kind = kind_of(owner) if keeps_shape or type(owner) is not keras.layers.Lambda else None
    is_activation_layer = type(owner) is keras.layers.Activation and owner.activation is not keras.activations.linear
    is_own = type(owner) is keras.layers.Lambda or not is_stock(owner)
    if kind or (keeps_shape and (is_activation_layer or (is_own and wanted.singles_out(owner)))):
        yield (), owner, kind or Kind(own_name(owner))
        return
    for inside, function in functions_of(owner).items():
        calls = flow.calls.get((owner, inside), [])
        is_named_so = "activation" in str(inside[0])
        # Any other function is only tried on values if the model itself calls it on a tensor.
        if is_named_so or is_stock(function) or (calls and all(call.shape is not None for call in calls)):
            kind = kind_of(function)
            if kind or (calls and (is_named_so or wanted.singles_out(function))):
                yield inside, function, kind or Kind(own_name(function))


def _reason_to_stay(inside: Address, kind: Kind, calls: list[Call], is_chosen: bool) -> str | None:
    """What holds whatever `replace` says."""
    if inside[:1] == ("recurrent_activation",):
        return _GATE
    results = [call.result for call in calls if call.result is not None]
    if any(step.is_output for step in _reached(results, lambda step: step.role in _PASSING)):
        return _OUTPUT
    if kind.name == "softmax":
        return "a softmax is never replaced"
    if any(_is_gate(kind, call) for call in calls):
        return _GATE
    if any(call.shape is None for call in calls):
        return "called with arguments that are fixed in a layer's code"
    if kind.name in CAPPED and not is_chosen and any(call.source and call.source.role == "unseen" for call in calls):
        return _UNSEEN
    return None


def _reached(starts: list[Step], passes: Callable[[Step], bool]) -> list[Step]:
    """The steps that the values of `starts` arrive at through steps that `passes` accepts."""
    found = dict.fromkeys(starts)
    pending = list(starts)
    while pending:
        later = [step for step in pending.pop().consumers if step not in found and passes(step)]
        found.update(dict.fromkeys(later))
        pending += later
    return list(found)


def _is_gate(kind: Kind, call: Call) -> bool:
    """Whether a bounded activation does nothing but multiply other values."""
    if call.result is None or kind.name not in ("sigmoid", "hard_sigmoid", *CAPPED):
        return False
    passed = _reached([call.result], lambda step: step.role in _PASSING)
    uses = [use for step in passed for use in step.consumers if use not in passed]
    if not uses or any(use.role != "product" for use in uses):
        return False
    if kind.top is None or kind.top <= 1:
        return True
    # A hard sigmoid is ReLU6(x + 3) / 6. A bare ReLU6 is a feature that something else gates.
    source = call.source
    while source is not None and source.role == "move" and source.sources:
        source = source.sources[0]
    return (source is not None and source.role == "shift") or any(step.role == "scale" for step in passed)


def _is_frozen(owner: Any, calls: list[Call]) -> bool:
    """Whether nothing is trained in the nearest kernels before the activation, nor between them and it."""
    pending = [call.source for call in calls if call.source is not None]
    seen, weights = set(pending), []
    while pending:
        step = pending.pop()
        weights += step.weights
        if not any(len(weight.shape) > 1 for weight in step.weights):
            earlier = [source for source in step.sources if source not in seen]
            seen.update(earlier)
            pending += earlier
    if any(len(weight.shape) > 1 for weight in weights):
        return not any(weight.trainable for weight in weights)
    return not getattr(owner, "trainable", True)
