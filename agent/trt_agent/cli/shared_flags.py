"""Lets several commands share flags. Typer reads a command's flags from its signature."""

import inspect
from collections.abc import Callable, Iterable

Command = Callable[..., None]


def declare_flags(
    wrapper: Command, flags: Iterable[inspect.Parameter], in_place_of: str
) -> Command:
    """Show Typer `flags` where the wrapped command has the parameter `in_place_of`."""
    shared = [flag.replace(kind=flag.KEYWORD_ONLY) for flag in flags]
    parameters = [
        each
        for own in inspect.signature(wrapper).parameters.values()
        for each in (shared if own.name == in_place_of else [own])
    ]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
    return wrapper
