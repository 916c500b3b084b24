"""The options that several commands share. Each has a keyword twin in Python."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from nlrelu_tf.studies.study import Study

Network = Annotated[str, typer.Option(help="A catalogue name such as lenet5, a .keras file, or module:function.")]
Data = Annotated[str, typer.Option(help="digits, a tensorflow-datasets name, an .npz file, or a folder of images.")]
Seeds = Annotated[int, typer.Option(help="How many seeds. A verdict takes three.")]

_Options = dict[str, tuple[type, str]]
DATA: _Options = {
    "archive_dir": (str, "A folder with the data set's archives, in place of a download."),
    "image_size": (int, "Resize the images to this side."),
}
RUNNING: _Options = {
    "out": (str, "The study's folder; by default one under runs/. Runs stored there aren't trained again."),
    "precision": (str, "float32 (the default), mixed_bfloat16 or mixed_float16."),
    "workers": (int, "At most this many runs at once. By default one per GPU, or else per core."),
    "strategy": (str, "'mirrored' trains each run on all GPUs together."),
    "logical_cpus": (int, "With --strategy mirrored: use this many logical CPU devices in place of GPUs."),
    "scheduler": (str, "The address of a Dask scheduler to run on."),
    "dry_run": (bool, "List the runs, estimate time and memory, and train nothing."),
}
TRAINING: _Options = {
    "epochs": (int, "Passes over the training data; 10 by default."),
    "steps": (int, "Training steps, in place of --epochs."),
    "batch_size": (int, "100 by default."),
    "learning_rate": (float, "By default 0.001 for Adam, and 0.0001 in AlexNet and VGG."),
    "optimizer": (str, "adam (the default), sgd, momentum or rmsprop."),
    "positions": (str, "Where a ResNet has activations: some of ABC, or none. compare takes a list, such as B,ABC."),
    "stem": (str, "A ResNet's stem: 7x7 (the default) or 3x3."),
    "hidden_layers": (int, "The depth of mlp; 2 by default."),
    "initializer": (str, "glorot_uniform, he_normal, glorot_normal, lecun_normal, fan_in or fan_out."),
}
_PANELS = (("Data", DATA), ("Training", TRAINING), ("Running", RUNNING))


def with_options(*groups: _Options) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Lets a command's `**options` stand for these groups of options."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            command(**arguments)

        parameters = list(inspect.signature(command).parameters.values())[:-1]
        for panel, group in _PANELS:
            for name, (kind, text) in group.items() if group in groups else ():
                option = typer.Option(f"--{name.replace('_', '-')}", help=text, rich_help_panel=panel)
                annotation, default = Annotated[kind | None, option], False if kind is bool else None
                parameters.append(
                    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
                )
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate


def show(outcome: Any) -> None:
    """Prints a study or a dry run. A study with errors makes the command fail."""
    print(f"\n{outcome}")
    if isinstance(outcome, Study):
        print(f"\nReport: {outcome.folder / 'report.html'}")
        if (outcome.runs["status"] == "error").any():
            raise typer.Exit(1)
