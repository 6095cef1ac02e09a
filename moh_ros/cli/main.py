"""Collects the subcommands, and turns a `MohError` into a message and a status."""

import logging
import sys
from importlib import import_module
from pkgutil import iter_modules

import typer

from moh_ros.cli import commands
from moh_ros.errors import MohError, missing_module

EXTRAS = {
    "dataset": "dataset",
    "demos": "sim",
    "eval": "onnx,sim,train",
    "import": "policy",
    "report": "report",
    "serve": "serve",
    "sweep": "onnx,sim,train",
    "train": "train",
}


def build_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(help="Mixture-of-Horizons policies on ROS 2 arms, in real time.")(lambda: None)
    for module in iter_modules(commands.__path__):
        app.command(module.name.rstrip("_"))(import_module(f"{commands.__name__}.{module.name}").command)
    return app


def main() -> None:
    log = logging.getLogger("moh_ros")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    try:
        build_app()(prog_name="moh")
    except (MohError, OSError) as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"error: {missing_module(error, EXTRAS.get(sys.argv[1], 'onnx'))}")
