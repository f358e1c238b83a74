"""Validates user input with pydantic, and converts its errors to findings."""

import difflib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import PydanticCustomError

from trt_agent.findings import Failure, Finding, Frozen, error
from trt_agent.spec.sizes import BadSize

Location = tuple[int | str, ...]
ModelT = TypeVar("ModelT", bound=BaseModel)


class Strict(Frozen):
    """A model that refuses an unknown key, and suggests the nearest known one."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, data: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, Mapping) else ():
            if key not in known:
                context = {"key": key, "hint": suggest(str(key), known)}
                raise PydanticCustomError("unknown_key", "unknown key: {hint}", context)
        return data


def suggest(word: str, choices: Iterable[str]) -> str:
    """Suggest the choice nearest to `word`, or list all choices if none is near."""
    known = list(choices)
    near = difflib.get_close_matches(word.lower(), known, n=1)
    return f"did you mean {near[0]}?" if near else f"use one of {', '.join(known)}"


def _local_path(value: object, info: ValidationInfo) -> Path:
    if not isinstance(value, str | Path) or not str(value) or "\0" in str(value):
        raise ValueError(f"{value!r} is not a path: write the name of a file or folder")
    try:
        path = Path(value).expanduser()
    except RuntimeError:
        raise ValueError(f"the home folder of {value} is unknown: write the full path") from None
    base: Path = (info.context or {}).get("base") or Path.cwd()
    return base.absolute() / path


LocalPath = Annotated[Path, PlainValidator(_local_path), WithJsonSchema({"type": "string"})]
"""Absolute, with `~` expanded. A relative path starts at the `base` given to `validate`."""

AnyCase = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
OneOrMany = BeforeValidator(
    lambda value: value if isinstance(value, list | tuple) else () if value is None else (value,)
)


def dotted(location: Location) -> str:
    return ".".join(map(str, location))


def validate(
    kind: type[ModelT],
    data: object,
    *,
    base: Path | None = None,
    where: Callable[[Location], str] = dotted,
) -> ModelT:
    """Parse `data`, or raise a Failure. `where` names a location as the user would know it."""
    try:
        return kind.model_validate(data, context={"base": base})
    except ValidationError as problem:
        findings = (_finding(detail, where) for detail in problem.errors())
        raise Failure(*dict.fromkeys(findings)) from None


def cause_and_fix(problem: object) -> tuple[str, str]:
    """Split a parser's error, written as `what is wrong: how to fix it`, into message and fix."""
    cause, _, fix = str(problem).rpartition(": ")
    return (cause, _sentence(fix)) if cause else (fix, "")


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + ("" if not text or text.endswith("?") else ".")


def _finding(detail: Mapping[str, Any], where: Callable[[Location], str]) -> Finding:
    context = detail.get("ctx", {})
    location = (*detail["loc"], context["key"]) if "key" in context else detail["loc"]
    cause = context.get("error")
    if isinstance(cause, ValueError) or detail["type"] == "unknown_key":
        message, fix = cause_and_fix(cause or detail["msg"])
    elif detail["type"] == "missing":
        message, fix = "is missing", "Add it."
    else:
        message, fix = f"{detail['input']!r:.80} is not allowed", _sentence(detail["msg"])
    place = where(location)
    code = "bad-size" if isinstance(cause, BadSize) else "bad-spec"
    return error(code, f"{place}: {message}" if place else message, fix)
