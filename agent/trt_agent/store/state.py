"""A model's desired state and its status, which together are its `state.json`."""

from typing import Literal

from pydantic import Field

from trt_agent.findings import Finding, Frozen
from trt_agent.hashing import Digest
from trt_agent.identity import Revision
from trt_agent.store.records import Id, Origin

DAEMON = "trt-agent"
"""Stands for the daemon where a record says who did something."""

MAX_STORED_FINDINGS = 3

RollbackCause = Literal["request", "health", "delivery", "traffic"]
HoldCause = Literal[
    "rollback",
    "promote",
    "cancel",
    "no-promote",
    "health",
    "delivery",
    "traffic",
    "lost-record",
    "old-upload",
    "upgrade",
]
_HOLD_CAUSES: dict[HoldCause, str] = {
    "rollback": "It was rolled back on request.",
    "promote": "An engine was chosen by hand.",
    "cancel": "Its build was cancelled.",
    "no-promote": "It was built without promotion.",
    "health": "It failed a health check and was rolled back.",
    "delivery": "Its delivery failed and it was rolled back.",
    "traffic": "It failed in the application and was rolled back.",
    "lost-record": "A record was lost, so the file that is live stays.",
    "old-upload": "It left the config file, and nobody has asked for its earlier upload again.",
    "upgrade": "It was held before trt-agent was upgraded.",
}


class Author(Frozen):
    """Who asked for a change, why and when."""

    by: str
    reason: str = ""
    at: float


class Hold(Author):
    """Why the model's spec may not go live."""

    cause: HoldCause
    is_a_guess: bool = False
    """A record was lost, and nothing shows that the spec was held before that."""

    @property
    def summary(self) -> str:
        """Say in a sentence or two what caused it."""
        return _HOLD_CAUSES[self.cause] + (f" Reason: {self.reason}" if self.reason else "")


class Switch(Author):
    """An operator's order to make a stored engine active."""

    engine: Id
    kind: Literal["promote", "rollback"]
    sequence: int


class Fingerprint(Frozen):
    """Release 0.1's hash of a spec and its files. See `compatibility.py`."""

    sha256: Digest
    weights: tuple[str, ...] = ()


class SpecSnapshot(Frozen):
    """A spec as it was at one moment, with its model files copied into the store."""

    origin: Origin
    revision: Revision
    owner_part: str | None
    """The build part of only what the model's owner wrote: the config file, or the upload without
    the device's settings. A change to it asks for the spec to go live. None if it was lost."""
    fingerprint: Fingerprint
    is_outdated: bool = False
    """The spec has since changed in a way that a hold keeps out. No engine is then its own."""


class Desired(Frozen):
    """What has been asked for. Only commands and reloads write it."""

    sequence: int = 0
    """Counts commands. A reload counts only if it finds a new `owner_part`."""
    spec: SpecSnapshot | None = None
    """None until the spec has been read for the first time."""
    pin: Hold | None = None
    """While it is set, no build of the spec goes live."""
    switch: Switch | None = None


class TrialPointers(Frozen):
    """The pointers to restore if the application fails with a new engine."""

    previous: Id | None = None
    fallback: Id | None = None


class SwitchResult(Frozen):
    """How a switch ended."""

    sequence: int
    findings: tuple[Finding, ...] = ()
    """Empty if it succeeded."""


class BadMark(Author):
    """Why an engine was rolled back."""

    engine: Id
    replaced_by: Id
    cause: RollbackCause
    findings: tuple[Finding, ...] = ()
    sequence: int
    """The last command before the rollback. Only a later one can bring the engine back."""


class FailedBuild(Frozen):
    """A revision that didn't build on a platform."""

    revision: Revision
    platform: str
    findings: tuple[Finding, ...]
    sequence: int
    """The last command before the failure. A later one allows another try."""
    count: int = 1
    at: float
    retry_after: float | None
    """Seconds from `at`. None if the failure is final."""


class Status(Frozen):
    """What the reconciler has done. Only the reconciler writes it."""

    active: Id | None = None
    previous: Id | None = None
    """Where `rollback` goes by default."""
    fallback: Id | None = None
    """Where the daemon may go by itself. It is never an engine that was rolled back."""
    trial: TrialPointers | None = None
    """Set from a promotion until its delivery has succeeded."""
    delivered: str | None = None
    """Names the engine and the places of the last finished delivery."""
    answer: SwitchResult = SwitchResult(sequence=0)
    bad: dict[str, BadMark] = Field(default_factory=dict)
    """By build part, oldest first."""
    failures: tuple[FailedBuild, ...] = ()


class State(Frozen):
    desired: Desired = Desired()
    status: Status = Status()

    @property
    def pending_switch(self) -> Switch | None:
        switch = self.desired.switch
        return switch if switch and switch.sequence > self.status.answer.sequence else None

    @property
    def hold(self) -> Hold | None:
        """Return why the spec may not go live: an operator's pin, or a rollback of our own."""
        desired, status = self.desired, self.status
        if desired.pin:
            return desired.pin
        mark = status.bad.get(desired.spec.revision.build) if desired.spec else None
        if mark and mark.cause != "request" and mark.sequence == desired.sequence:
            return Hold(cause=mark.cause, by=mark.by, reason=mark.reason, at=mark.at)
        switch, answer = desired.switch, status.answer
        if switch and answer.findings and answer.sequence == desired.sequence:
            reason = f"Promoting engine {switch.engine} failed: {answer.findings[0].message}"
            return Hold(cause="promote", by=switch.by, reason=reason, at=switch.at)
        return None

    @property
    def engines(self) -> set[str]:
        """Return the engines that must not be removed."""
        status, trial, switch = (
            self.status,
            self.status.trial or TrialPointers(),
            self.pending_switch,
        )
        named = (status.active, status.previous, status.fallback, trial.previous, trial.fallback)
        return {*filter(None, named), *([switch.engine] if switch else [])}
