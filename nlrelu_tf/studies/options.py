"""Every option of a study, declared once: its type, what it means, and how the CLI reads it.

The CLI imports this to show its help, so it imports nothing heavy.
"""

import inspect
import os
import textwrap
import typing
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypedDict, TypeVar

from nlrelu_tf.errors import one_of

PAPER_BETAS = "0.60:1.20:0.05"
_Function = TypeVar("_Function", bound=Callable[..., Any])
_Path = str | os.PathLike[str]


@dataclass(frozen=True)
class About:
    """`cli` is the type that the command line gives, or None for an option that only Python can."""

    text: str
    cli: type | None = str


class RunningOptions(TypedDict, total=False):
    out: Annotated[
        _Path | None, About("The study's folder; by default one under runs/. Stored runs aren't trained again.")
    ]
    archive_dir: Annotated[_Path | None, About("A folder with the data set's archives, in place of a download.")]
    image_size: Annotated[int | tuple[int, int] | str | None, About("Resize the images to this side, or height,width.")]
    precision: Annotated[str | None, About("float32, mixed_bfloat16 or mixed_float16. By default the model's own.")]
    workers: Annotated[int | None, About("At most this many runs at once.", int)]
    device: Annotated[str | None, About("cpu trains there even if a GPU is present.")]
    strategy: Annotated[Any, About("mirrored trains each run on all GPUs together. In Python, also a strategy.")]
    logical_cpus: Annotated[int | None, About("With the mirrored strategy: logical CPU devices in place of GPUs.", int)]
    scheduler: Annotated[str | None, About("The address of a Dask scheduler to run on.")]
    executor: Annotated[Executor | None, About("Any executor to run on.", None)]
    tensorboard: Annotated[bool | None, About("Write curves and settings as event files in the study's folder.", bool)]
    verbose: Annotated[bool | None, About("Show progress, as is the default.", bool)]


class TrainingOptions(RunningOptions, total=False):
    target: Annotated[str | None, About("The target column of a table.")]
    task: Annotated[str | None, About("classification, multilabel or regression. By default from the loss or targets.")]
    loss: Annotated[Any, About("A Keras loss, its name or module:name. By default the compiled one, else the task's.")]
    optimizer: Annotated[Any, About("A Keras optimiser, its name or momentum. By default the compiled one, else Adam.")]
    metric: Annotated[
        Any,
        About(
            "What is judged: accuracy, balanced_accuracy, auc, f1, rmse, mae, r2, loss, or a Keras metric. By default "
            "the first compiled one, else the task's."
        ),
    ]
    epochs: Annotated[int | None, About("Passes over the data. By default, until validation stops improving.", int)]
    steps: Annotated[int | None, About("Training steps, in place of epochs.", int)]
    batch_size: Annotated[int | None, About("100 by default.", int)]
    learning_rate: Annotated[
        float | Callable[..., Any] | None,
        About("A number, or in Python a schedule. By default the compiled one, else each activation's best.", float),
    ]
    learning_rates: Annotated[
        str | Iterable[float] | None,
        About("auto searches despite a compiled rate. compare also takes several rates, and validation data chooses."),
    ]
    class_weight: Annotated[Mapping[Any, float] | str | None, About("As in fit, or balanced. As text: 0:1,1:5.")]
    augment: Annotated[
        Callable[..., Any] | str | None,
        About("A layer, a function of x or of x and y, or module:name, for training batches only."),
    ]
    scale: Annotated[
        float | str | None,
        About("A factor for the inputs, or standardize; 1 leaves them alone. By default 8-bit pixels are scaled."),
    ]
    replace: Annotated[Any, About("Which of your model's activations to replace. By default every hidden rectifier.")]
    where: Annotated[Any, About("The layers to replace in, by name or by a function. By default all but frozen ones.")]
    weights: Annotated[str | None, About("keep or reset what your model has learned.")]
    save: Annotated[_Path | None, About("A .keras file for the winner's best run on validation data.")]
    positions: Annotated[
        str | Iterable[str] | None,
        About("Where a ResNet has activations: some of ABC, or none. compare takes several."),
    ]
    stem: Annotated[str | None, About("A ResNet's stem: 7x7 (the default) or 3x3.")]
    hidden_layers: Annotated[int | None, About("The depth of mlp; 2 by default.", int)]
    initializer: Annotated[
        str | None, About("glorot_uniform, he_normal, glorot_normal, lecun_normal, fan_in or fan_out.")
    ]


class VerdictOptions(TrainingOptions, total=False):
    baseline: Annotated[Any, About("The activation to judge against. By default the model as written, or ReLU.")]
    margin: Annotated[float | None, About("The largest difference that doesn't matter, in the metric's units.", float)]
    max_seeds: Annotated[int | None, About("The most seeds that seeds=auto adds up to; 40 by default.", int)]


class CompareOptions(VerdictOptions, total=False):
    beta: Annotated[float | None, About("The beta of NLReLUs that don't name one; 1 by default.", float)]


class TuneOptions(VerdictOptions, total=False):
    betas: Annotated[str | Iterable[float] | None, About(f"Values, or first:last:step; {PAPER_BETAS} by default.")]
    folds: Annotated[int | None, About("Cross-validate with this many folds; the paper used 10.", int)]
    search: Annotated[str | None, About("grid (the default) tries every beta; bayesian tries some between the ends.")]
    trials: Annotated[int | None, About("How many values a Bayesian search tries; 8 by default.", int)]


class ReproduceOptions(RunningOptions, total=False):
    seeds: Annotated[int | None, About("By default the paper's: 10 for Liu, and 1 for Pedamonti.", int)]
    fraction: Annotated[float | None, About("The share of each run's steps to train, up to 1.", float)]
    networks: Annotated[str | Iterable[str] | None, About("Only these of the paper's networks.")]
    activations: Annotated[str | Iterable[str] | None, About("Only these of the paper's activations.")]
    learning_rates: Annotated[str | Iterable[float] | None, About("Only these of the paper's rates.")]
    dataset: Annotated[Any, About("Other data in place of the paper's.")]


Seeds = int | Literal["auto"]


def declared(options: type) -> dict[str, tuple[Any, About]]:
    """Each option's type and description. Those about where a study runs come last."""
    names = sorted(options.__annotations__, key=RunningOptions.__annotations__.__contains__)
    return {name: typing.get_args(options.__annotations__[name])[:2] for name in names}


def stated(given: Mapping[str, Any], options: type) -> dict[str, Any]:
    """The options that were given a value."""
    for name in given.keys() - options.__annotations__.keys():
        try:
            hint = one_of("option", name, options.__annotations__)
        except ValueError as error:
            raise TypeError(f"Unexpected option {name!r}. {error}") from None
        raise TypeError(f"Unexpected option {name!r}. Did you mean {hint!r}?")
    return {name: given[name] for name in declared(options) if given.get(name) is not None}


def spells_out(options: type) -> Callable[[_Function], _Function]:
    """Makes `help` list what a function's `**options` stand for. Editors read that from its annotation."""

    def decorate(function: _Function) -> _Function:
        signature, lines = inspect.signature(function), []
        parameters = list(signature.parameters.values())[:-1]
        for name, (kind, about) in declared(options).items():
            parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind))
            lines.append(
                textwrap.fill(f"{name}: {about.text}", 112, initial_indent=" " * 8, subsequent_indent=" " * 12)
            )
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        function.__doc__ = (function.__doc__ or "").replace("        **options\n", "\n".join([*lines, ""]))
        return function

    return decorate
