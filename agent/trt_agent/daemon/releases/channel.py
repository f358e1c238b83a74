"""Decides what a release that a poll has found means for a model, and when to poll next."""

import random
from dataclasses import dataclass

from trt_agent.findings import Failure, Finding, error, warning
from trt_agent.release.statement import Release, Statement
from trt_agent.spec.pull import Pull
from trt_agent.store.channels import Channels, Noticed
from trt_agent.store.state import State

_JITTER = 0.2
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 30.0, 3600.0
_START_SPREAD_SECONDS = 10.0


@dataclass(frozen=True)
class PullStatus:
    """How a model's polls have gone since the daemon started."""

    findings: tuple[Finding, ...] | None = None
    """Those of the last poll. None before the first."""
    last_success: float | None = None
    newest: Release | None = None
    """The newest release that has been seen in the channel."""


def release_for(statement: Statement, model: str, tag: str) -> Release:
    """Return a signed statement's release. Raises Failure unless it is for this model and tag."""
    release = statement.release
    if statement.model != model:
        message = f"The channel holds the model {statement.model}, and not {model}."
        fix = (
            f"If that is the right model, rename the config's entry {model} to {statement.model}. "
            "Otherwise correct `pull.from`, or publish the right package there."
        )
        raise _refused(message, fix)
    if release is None or release.tag != tag:
        origin = f"was published to {release.tag}" if release else "was never published"
        fix = f"Publish it to {tag} with `trt-agent publish`. A copy under another tag is refused."
        raise _refused(f"The package that {tag} holds {origin}.", fix)
    return release


def desired_release(state: State) -> Release | None:
    package = state.desired.spec.origin.package if state.desired.spec else None
    return package.release if package else None


def recovered(releases: list[Release], state: State, platform: str) -> Channels:
    """Work out a lost record from the releases that the stored specs and engines came in."""
    ordered = sorted(releases, key=lambda release: release.sequence)
    last = desired_release(state) or next(reversed(ordered), None)
    taken = last and Noticed(release=last, after_command=-1, platform=platform, is_taken=True)
    return Channels(highest={each.tag: each.sequence for each in ordered}, noticed=taken)


def after_poll(
    channels: Channels, release: Release, state: State, platform: str, *, again: bool = False
) -> Channels:
    """Note a release. It counts as a command only once. Raises Failure if it is a replay."""
    highest, noticed = channels.highest.get(release.tag, -1), channels.noticed
    if release.sequence < highest:
        message = f"The channel holds release {release}, and this device has seen {highest}."
        fix = "To go back to an old package, publish it again. If this is a mirror, update it."
        raise _refused(message, fix)
    if noticed and noticed.release == release and not again:
        is_desired = desired_release(state) == release
        # After a JetPack upgrade, another package of the same release may be the right one.
        if not (is_desired and noticed.platform != platform and not state.hold):
            if is_desired and state.desired.sequence > noticed.after_command:
                noticed = noticed.model_copy(update={"is_taken": True})
            return channels.model_copy(update={"noticed": noticed})
    return Channels(
        highest=channels.highest | {release.tag: release.sequence},
        noticed=Noticed(release=release, after_command=state.desired.sequence, platform=platform),
    )


def is_pending(noticed: Noticed, state: State) -> bool:
    """Return True until the release has been taken, or a later command has overtaken it."""
    return not noticed.is_taken and state.desired.sequence <= noticed.after_command


def notices(noticed: Noticed, state: State) -> tuple[Finding, ...]:
    if noticed.is_taken or is_pending(noticed, state):
        return ()
    message = f"Release {noticed.release} was not taken, since a command came during its download."
    fix = "Publish it again, or run `trt-agent pull MODEL --again` on the device."
    return (warning("release-refused", message, fix),)


def first_delay(pull: Pull, *, waits_for_window: bool = False) -> float:
    """Spread a fleet's first polls, after a start or at the opening of a window."""
    spread = pull.window.seconds / 4 if pull.window and waits_for_window else _START_SPREAD_SECONDS
    return random.uniform(0, min(pull.every, spread))


def next_delay(pull: Pull, failures: int) -> float:
    """Try a broken connection again soon, and then less often than usual."""
    delay = pull.every
    if failures:
        longest = max(pull.every, min(6 * pull.every, _LAST_RETRY_SECONDS))
        delay = min(min(pull.every, _FIRST_RETRY_SECONDS) * 2 ** min(failures - 1, 30), longest)
    return delay * random.uniform(1 - _JITTER, 1 + _JITTER)


def _refused(message: str, fix: str) -> Failure:
    return Failure(error("release-refused", message, fix))
