"""The finding type, and the exception that carries findings."""

import errno
import traceback
from collections.abc import Iterable, Iterator
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict

from trt_agent.findings.codes import CODES, Blame, Exit, Retry, Symptom

Severity = Literal["error", "warning", "info"]


class Frozen(BaseModel):
    """Immutable data that can cross a pipe, a socket or a restart."""

    # A worker uses a few of these types and would otherwise pay to compile them all.
    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="strings")

    @classmethod
    def model_rebuild(cls, **options: Any) -> bool | None:
        """Compile this type, after the types of its fields. pydantic calls this on first use.

        pydantic shares the validator and serializer of a field's type only if that type is already
        compiled. Otherwise each type that holds a report gets its own copy of all its parts.
        """
        if not cls.__pydantic_complete__:
            annotations = (field.annotation for field in cls.model_fields.values())
            for part in set(_frozen_types(annotations)) - {cls}:
                part.model_rebuild(raise_errors=False)
        return super().model_rebuild(**options)


def _frozen_types(annotations: Iterable[Any]) -> Iterator[type[Frozen]]:
    for annotation in annotations:
        if arguments := get_args(annotation):
            yield from _frozen_types(arguments)
        elif isinstance(annotation, type) and issubclass(annotation, Frozen):
            yield annotation


class Finding(Frozen):
    code: str
    severity: Severity
    message: str
    evidence: tuple[str, ...] = ()
    fix: str = ""


class Failure(Exception):
    """A problem that the user can act on. Any other exception is a bug of ours."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__("; ".join(finding.message for finding in findings))
        self.findings = findings


def error(code: str, message: str, fix: str = "", evidence: Iterable[str] = ()) -> Finding:
    return _finding("error", code, message, fix, evidence)


def warning(code: str, message: str, fix: str = "", evidence: Iterable[str] = ()) -> Finding:
    return _finding("warning", code, message, fix, evidence)


def info(code: str, message: str, fix: str = "", evidence: Iterable[str] = ()) -> Finding:
    return _finding("info", code, message, fix, evidence)


def _finding(
    severity: Severity, code: str, message: str, fix: str, evidence: Iterable[str]
) -> Finding:
    if code not in CODES:
        raise KeyError(f"{code} is not in the table of finding codes")
    return Finding(code=code, severity=severity, message=message, evidence=tuple(evidence), fix=fix)


def with_severity(finding: Finding, severity: Severity) -> Finding:
    return finding.model_copy(update={"severity": severity})


def errors(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(finding for finding in findings if finding.severity == "error")


def ordered(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Sort by severity and drop repeats. A cause that is listed before its effects stays first."""
    rank = get_args(Severity).index
    return tuple(sorted(dict.fromkeys(findings), key=lambda finding: rank(finding.severity)))


def blame_of(findings: Iterable[Finding]) -> Blame:
    """Return what the errors among `findings` blame. An unknown code counts as our own fault."""
    blamed = (CODES[f.code].blame if f.code in CODES else Blame.AGENT for f in errors(findings))
    return min(blamed, key=lambda blame: blame.value, default=Blame.NOBODY)


def own_bugs(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Return the errors that are bugs in trt-agent. They say nothing about an engine."""
    return tuple(found for found in errors(findings) if blame_of([found]) is Blame.AGENT)


def symptoms_of(findings: Iterable[Finding]) -> Symptom:
    """Return everything that `findings` may be a sign of."""
    symptoms = Symptom.NONE
    for finding in findings:
        symptoms |= CODES[finding.code].symptom
    return symptoms


def is_final(findings: Iterable[Finding]) -> bool:
    """Return True if building the same thing again on the same platform cannot help."""
    return all(f.code in CODES and CODES[f.code].retry is Retry.NEVER for f in errors(findings))


def findings_of(problem: Exception) -> tuple[Finding, ...]:
    """Turn any exception into findings, at an edge where none may escape."""
    if isinstance(problem, Failure):
        return problem.findings
    number = problem.errno if isinstance(problem, OSError) else None
    if number in (errno.ENOSPC, errno.EDQUOT):
        return (error("disk-full", f"The disk is full: {problem}", "Free some disk space."),)
    if number == errno.EROFS:
        fix = "Look in dmesg for a disk error. Repair the file system, and mount it writable."
        return (error("disk-read-only", f"The disk is read-only: {problem}", fix),)
    if isinstance(problem, MemoryError) or number in (errno.ENOMEM, errno.EAGAIN):
        return (error("memory-low", f"Memory ran out: {problem!r}", "Free some memory."),)
    return (
        error(
            "internal-error",
            f"Unexpected {type(problem).__name__}: {problem}",
            "This is a bug in trt-agent, or an error of the disk. Please report it.",
            "".join(traceback.format_exception(problem)).splitlines()[-12:],
        ),
    )


def exit_code(findings: Iterable[Finding]) -> Exit:
    """Return the exit status for the first error."""
    for finding in errors(findings):
        # A newer daemon may answer with a code that this client has never heard of.
        return CODES[finding.code].exit if finding.code in CODES else Exit.FAILED
    return Exit.DONE
