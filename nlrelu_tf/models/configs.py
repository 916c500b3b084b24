"""Keras models and layers as plain values that can be rewritten, hashed and sent to other processes."""

import copy
import hashlib
import inspect
import json
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import keras

# Without this scope, which Keras's own saving uses, a layer shared between nested models would come back as two.
from keras.src.saving.serialization_lib import ObjectSharingScope

from nlrelu_tf.errors import InputError
from nlrelu_tf.models.custom_code import behaviour_of
from nlrelu_tf.models.inspection import all_layers, is_stock

_NAME_KEYS = ("name", "shared_object_id")


def dictionaries(config: Any) -> Iterator[dict[str, Any]]:
    """Every dictionary in a nested config, parents first."""
    if isinstance(config, dict):
        yield config
        config = list(config.values())
    if isinstance(config, list | tuple):
        for item in config:
            yield from dictionaries(item)


@dataclass(frozen=True)
class Description:
    """A layer's or a model's config, with the user's classes and functions that it names."""

    config: dict[str, Any]
    custom_objects: dict[str, Any]

    @classmethod
    def of(cls, root: keras.Layer) -> "Description":
        custom = _custom_objects(root)
        lambdas = {layer.name: layer for layer in all_layers(root) if isinstance(layer, keras.layers.Lambda)}
        try:
            with ObjectSharingScope(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", message=".*lambda.*")
                config = keras.saving.serialize_keras_object(root)
        except (NotImplementedError, TypeError) as error:
            raise InputError(f"{root.name!r} can't be copied, as Keras can't serialise it: {error}") from error
        if isinstance(root, keras.Function) and "layers" not in config["config"]:
            # A subclass that builds a functional graph in its constructor: the graph is what can be rewritten.
            return cls.of(keras.Model(root.input, root.output, name=root.name))
        for entry in dictionaries(config):
            entry.pop("compile_config", None)
            if entry.get("class_name") == "Lambda":
                _refer_to_live_functions(entry["config"], lambdas[entry["config"]["name"]], custom)
        return cls(config, custom)

    def build(self) -> Any:
        try:
            with ObjectSharingScope():
                return self._deserialize(copy.deepcopy(self.config))
        except (TypeError, ValueError) as error:
            cause = str(error).rpartition("Exception encountered: ")[2][:500]
            raise InputError(
                f"Keras can't rebuild {self.config['config'].get('name')!r} from its config: {cause}"
            ) from error

    def _deserialize(self, entry: dict[str, Any]) -> Any:
        config = entry["config"]
        children = config.get("layers", ()) if isinstance(config, dict) else ()
        if any("shared_object_id" in item and "inbound_nodes" in item for item in dictionaries(children)):
            # A config numbers a layer's calls within one model, but Keras looks them up among its calls in all
            # models. So build the children first, where the scope keeps them, and shift the numbers.
            for child in children:
                child.setdefault("shared_object_id", id(child))
            built = [self._deserialize(child) for child in children]
            calls = {layer.name: len(layer._inbound_nodes) - isinstance(layer, keras.Function) for layer in built}
            calls |= {layer.name: 0 for layer in built if isinstance(layer, keras.layers.InputLayer)}
            nodes = dictionaries([child.get("inbound_nodes") for child in children])
            for link in _links([config.get("output_layers"), *(item.get("keras_history") for item in nodes)]):
                link[1] += calls[link[0]]
        return keras.saving.deserialize_keras_object(entry, custom_objects=self.custom_objects)

    def fingerprint(self) -> str:
        """A hash of the config without its names, and of the code of the custom objects."""
        aliases: dict[Any, str] = {}
        for entry in dictionaries(self.config):
            for key in _NAME_KEYS:
                # A dictionary with nothing but a name is a dtype policy, whose name matters.
                if isinstance(entry.get(key), str | int) and len(entry) > 1:
                    aliases.setdefault(entry[key], f"#{len(aliases)}")

        def anonymous(value: Any, is_name: bool = False) -> Any:
            if isinstance(value, dict):
                linking = (*_NAME_KEYS, "keras_history", "input_layers", "output_layers")
                return {key: anonymous(item, is_name or key in linking) for key, item in value.items()}
            if isinstance(value, list | tuple):
                return [anonymous(item, is_name) for item in value]
            return aliases.get(value, value) if is_name else value

        code = {name: behaviour_of(item) for name, item in self.custom_objects.items()}
        return hashlib.sha256(json.dumps([anonymous(self.config), code], sort_keys=True).encode()).hexdigest()


def _links(value: Any) -> list[list[Any]]:
    """The [layer name, call, output] triples in a nested structure."""
    if isinstance(value, list) and len(value) == 3 and isinstance(value[0], str):
        return [value]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return [link for item in items for link in _links(item)]


def _refer_to_live_functions(config: dict[str, Any], layer: keras.layers.Lambda, custom: dict[str, Any]) -> None:
    # Keras's safe mode refuses serialised bytecode, and the live function is at hand anyway.
    for key, function in (("function", layer.function), ("output_shape", layer._output_shape), ("mask", layer.mask)):
        if isinstance(config.get(key), dict) and config[key].get("class_name") == "__lambda__":
            name = f"lambda_function_{len(custom)}"
            custom[name] = function
            config[key] = {
                "module": "builtins",
                "class_name": "function",
                "config": name,
                "registered_name": "function",
            }


def _custom_objects(root: keras.Layer) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for layer in all_layers(root):
        for value in (layer, *vars(layer).values()):
            item = value if inspect.isfunction(value) else type(value) if hasattr(value, "get_config") else None
            if item is None or item.__name__ == "<lambda>":
                continue
            # Some of keras.applications' layers are unknown to Keras's deserialiser too.
            if not is_stock(item) or ".applications." in item.__module__:
                found[keras.saving.get_registered_name(item)] = item
    return found
