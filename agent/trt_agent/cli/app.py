"""Registers the commands. To start quickly, only the module of the command in use is imported."""

import importlib
import io
import sys
from typing import Annotated, Any

import typer

from trt_agent import __version__
from trt_agent.cli.output import refuse_usage, running_command, stderr

# Each command is a function of the same name (`_` for `-`) in the module given, in --help's order.
_COMMANDS = {
    "inspect": "inspect",
    "build": "build",
    "verify": "build",
    "trtexec": "trtexec",
    "profile": "profile",
    "bisect": "bisect",
    "explain": "explain",
    "doctor": "doctor",
    "selftest": "doctor",
    "demo": "demo",
    "serve": "serve",
    "check-config": "serve",
    "deploy": "deploy",
    "export": "export",
    "publish": "publish",
    "pull": "pull",
    "status": "remote",
    "rebuild": "remote",
    "promote": "remote",
    "rollback": "remote",
    "history": "remote",
    "logs": "remote",
    "cancel": "remote",
}
_PARSES_ITS_OWN_FLAGS = {"allow_extra_args": True, "ignore_unknown_options": True}
_CONTEXT_SETTINGS = {"trtexec": _PARSES_ITS_OWN_FLAGS}


def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Build, verify and monitor TensorRT engines."""
    if version:
        print(f"trt-agent {__version__}")
        raise typer.Exit
    running_command.set(context.invoked_subcommand)


def make_app(wanted: str | None = None) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # Typer's boxed help gives switches a type, and cuts long flags.
        context_settings={"max_content_width": 100},
    )
    app.callback(invoke_without_command=True)(_root)
    for name in [wanted] if wanted in _COMMANDS else _COMMANDS:
        module = importlib.import_module(f"trt_agent.cli.{_COMMANDS[name]}")
        command = getattr(module, name.replace("-", "_"))
        summary = command.__doc__.partition("\n")[0]  # Click would cut it to fit one line.
        app.command(name, short_help=summary, context_settings=_CONTEXT_SETTINGS.get(name))(command)
    return app


def run(app: typer.Typer, *, as_json: bool) -> None:
    try:
        sys.exit(app(prog_name="trt-agent", standalone_mode=False))
    except Exception as problem:
        # Some Typer versions include their own copy of Click, so the error's class varies.
        if not hasattr(problem, "format_message"):
            raise
        usage_error: Any = problem
        if as_json:
            refuse_usage(usage_error.format_message())
        usage_error.show(message := io.StringIO())
        stderr.print(message.getvalue(), end="", soft_wrap=True)
        sys.exit(usage_error.exit_code)
