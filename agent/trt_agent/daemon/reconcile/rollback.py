"""Decides every rollback: on request, or after a failed check, a failed delivery or bad traffic."""

from trt_agent.daemon.reconcile import limits
from trt_agent.daemon.reconcile.actions import Action, Activate, CheckHealth, HashFile
from trt_agent.daemon.reconcile.observed import RECHECK_SECONDS, Clock, Observed
from trt_agent.daemon.reconcile.promotion import engine_to_discard, with_active
from trt_agent.findings import Blame, Finding, blame_of, error, warning
from trt_agent.store.events import Event
from trt_agent.store.state import (
    DAEMON,
    MAX_STORED_FINDINGS,
    Author,
    BadMark,
    RollbackCause,
    State,
    Status,
    Switch,
)
from trt_agent.store.traffic import EngineTraffic

MAX_BAD_MARKS = 8
_READ_LOG = "Read the application's log, and correct the model or the application."


def on_request(state: State, observed: Observed, switch: Switch, now: Clock) -> Activate:
    """Roll back as the operator asked. The old engine becomes `previous`, but never a fallback."""
    return _roll_back(state, observed, switch.engine, "request", switch, now)


def automatically(state: State, observed: Observed, now: Clock) -> Action | None:
    """Go to the fallback if the active engine is at fault and the fallback is better."""
    status, delivery = state.status, observed.delivery
    active, fallback = status.active, status.fallback
    if active is None or fallback is None or fallback not in observed.engines:
        return None
    if observed.blame(active) in (Blame.FILE, Blame.ENGINE):
        return _after_failed_check(state, observed, active, fallback, now)
    if not (status.trial and delivery and blame_of(delivery.findings) is Blame.APPLICATION):
        return _after_bad_traffic(state, observed, active, fallback, now)
    # The application is failing, and the fallback served it a moment ago. Only its file is checked.
    known = observed.health.get(fallback)
    if known is None or known.hashed_at < delivery.ended_at:
        return HashFile(fallback)
    if observed.faults(fallback):
        return None
    return _fall_back(state, observed, fallback, "delivery", delivery.findings, now)


def _after_failed_check(
    state: State, observed: Observed, active: str, fallback: str, now: Clock
) -> Action | None:
    known, check = observed.health[active], observed.last_check(fallback)
    noticed_at = known.last_verdict.at if known.intact and known.last_verdict else known.hashed_at
    if check is None or check.at < noticed_at:
        return CheckHealth(fallback)
    if observed.faults(fallback):
        return None
    # Wrong output may be the device's fault, so then the fallback must prove itself. For a corrupt
    # file it is enough that the fallback was proved here before, even if it can't be run now.
    if observed.blame(active) is Blame.ENGINE and check.outcome == "skipped":
        return CheckHealth(fallback) if now.uptime >= check.ended_at + RECHECK_SECONDS else None
    return _fall_back(state, observed, fallback, "health", observed.faults(active), now)


def _after_bad_traffic(
    state: State, observed: Observed, active: str, fallback: str, now: Clock
) -> Action | None:
    """Roll a new engine back if it breaks `rollback_if`, and the fallback did better."""
    rollback_if, traffic = observed.entry.rollback_if, observed.traffic.get(active)
    if rollback_if is None or traffic is None or traffic.served_seconds >= rollback_if.new_for:
        return None
    before = observed.traffic.get(fallback, EngineTraffic())
    regression = limits.regression(traffic, before, rollback_if)
    if regression is None:
        return None
    # A check would say nothing new, because the active engine passes it too.
    if observed.fallback_changed:
        return HashFile(fallback)
    if observed.faults(fallback):
        return None
    findings = (error("application-failing", f"With engine {active}, {regression}.", _READ_LOG),)
    return _fall_back(state, observed, fallback, "traffic", findings, now)


def traffic_warnings(status: Status, observed: Observed) -> tuple[Finding, ...]:
    """Tell how the application fails with the active engine, and why that engine is still live."""
    rollback_if, traffic = observed.entry.rollback_if, observed.traffic.get(status.active or "")
    if traffic is None:
        return ()
    before = observed.traffic.get(status.fallback or "", EngineTraffic())
    if rollback_if is None:
        why = "It stays, because the model has no `rollback_if`."
    elif status.fallback is None or observed.faults(status.fallback):
        why = "It stays, because there is no engine to fall back on."
    elif traffic.served_seconds >= rollback_if.new_for:
        why = "It stays, because it has served for longer than `new_for`."
    elif limits.regression(traffic, before, rollback_if) is None:
        why = f"It stays, because engine {status.fallback} was no better."
    else:
        why = "It is about to be rolled back."
    found = [
        warning("application-failing", f"With engine {status.active}, {breach}. {why}", _READ_LOG)
        for breach in limits.breaches(traffic, observed.entry.traffic_limits)
    ]
    if traffic.memory_error is not None:
        message = f"The application lacks the memory to load engine {status.active}."
        fix = "Free some memory, or set `unload_first` if the board has no room for two engines."
        evidence = filter(None, [traffic.memory_error])
        found.append(warning("application-failing", message, fix, evidence))
    return tuple(found)


def _fall_back(
    state: State,
    observed: Observed,
    fallback: str,
    cause: RollbackCause,
    findings: tuple[Finding, ...],
    now: Clock,
) -> Activate:
    author = Author(by=DAEMON, reason=_lines(findings)[0], at=now.wall)
    return _roll_back(state, observed, fallback, cause, author, now, findings)


def device_fault(status: Status, observed: Observed) -> tuple[Finding, ...]:
    """Blame the device if the active engine and its fallback both fail in inference."""
    both = (Blame.ENGINE, Blame.MACHINE)
    if (
        observed.blame(status.active) is not Blame.ENGINE
        or observed.blame(status.fallback) not in both
    ):
        return ()
    message = f"Engine {status.active} and the one before it both fail, so nothing was changed."
    fix = "Run `trt-agent doctor`, look at dmesg, and reboot the device."
    return (error("device-fault", message, fix, _lines(observed.faults(status.fallback))),)


def findings_since(status: Status, engine: str | None, sequence: int) -> tuple[Finding, ...]:
    """Return why the daemon rolled this engine back, if it did so after that command."""
    for mark in status.bad.values():
        if mark.engine == engine and mark.sequence >= sequence and mark.cause != "request":
            return (*mark.findings, _notice(mark, held=True))
    return ()


def notices(state: State) -> tuple[Finding, ...]:
    """Tell of the rollback that made the active engine active, until a command moves on from it."""
    is_held = state.hold is not None
    return tuple(
        _notice(mark, is_held)
        for mark in list(state.status.bad.values())[-1:]
        if mark.replaced_by == state.status.active
        and (is_held or mark.sequence == state.desired.sequence)
    )


def _roll_back(
    state: State,
    observed: Observed,
    engine: str,
    cause: RollbackCause,
    author: Author,
    now: Clock,
    findings: tuple[Finding, ...] = (),
) -> Activate:
    old, discard = state.status, engine_to_discard(state.status, observed, engine)
    if cause == "request":
        previous, fallback = None if discard else old.active, None
    else:
        previous, fallback = (old.trial.previous, old.trial.fallback) if old.trial else (None, None)
    if cause == "traffic":  # If the application fails again, the engine is not the cause.
        fallback = None
    status = with_active(old, observed, engine, previous=previous, fallback=fallback)
    if old.active:
        part = observed.engines[old.active].revision.build
        mark = BadMark(
            engine=old.active,
            replaced_by=engine,
            cause=cause,
            findings=findings[:MAX_STORED_FINDINGS],
            sequence=state.desired.sequence,
            by=author.by,
            reason=author.reason,
            at=now.wall,
        )
        marks = [*(item for item in status.bad.items() if item[0] != part), (part, mark)]
        status = status.model_copy(update={"bad": dict(marks[-MAX_BAD_MARKS:])})
    event = Event(at=now.wall, action="rollback", engine=engine, by=author.by, reason=author.reason)
    return Activate(status, event, discard, rollback=cause)


def _notice(mark: BadMark, held: bool) -> Finding:
    message = f"Engine {mark.engine} was live, and was rolled back to {mark.replaced_by}."
    fix = "It stays out until you deploy, rebuild or promote it again." if held else ""
    return warning(
        "rolled-back", message, fix, _lines(mark.findings) or filter(None, [mark.reason])
    )


def _lines(findings: tuple[Finding, ...]) -> list[str]:
    return [f"{finding.code}: {finding.message}" for finding in findings]
