"""Runs a job's workers under its memory watchdog and deadline, and says how each one ended."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from trt_agent import OWN_LINE
from trt_agent.device.page_cache import drop_from_page_cache
from trt_agent.findings import CODES, Failure, Finding, Frozen, error, errors
from trt_agent.logs import Reading
from trt_agent.protocol.events import Done, FindingEmitted, GpuUse, Progress, ReclaimWanted
from trt_agent.protocol.requests import (
    EngineHandle,
    IdentifyRequest,
    InspectRequest,
    ReferenceRequest,
    Request,
)
from trt_agent.report import Budgets
from trt_agent.runner.job import Job
from trt_agent.runner.memory_watchdog import Timeline, breach, next_poll_interval
from trt_agent.runner.process import Worker
from trt_agent.runner.worker_log import WorkerLog

EventT = TypeVar("EventT", bound=Frozen)

_EVIDENCE_LINES = 6


class Stopped(Failure):
    """The job was cancelled or ran out of time. Nothing more is to be tried."""


@dataclass(frozen=True)
class Run:
    """What one worker reported."""

    events: tuple[Frozen, ...]
    failure: tuple[Finding, ...]
    """The root cause first. Empty if the worker finished."""
    log: Reading

    def all(self, kind: type[EventT]) -> list[EventT]:
        return [event for event in self.events if isinstance(event, kind)]

    def last(self, kind: type[EventT]) -> EventT | None:
        return next(reversed(self.all(kind)), None)

    def answer(self, kind: type[EventT]) -> EventT:
        if self.failure:
            raise Failure(*self.failure)
        return self.all(kind)[-1]

    @property
    def notes(self) -> list[Finding]:
        return [event.finding for event in self.all(FindingEmitted)]


class Workers:
    """Runs the workers of one job, one at a time."""

    def __init__(self, job: Job, time_limit: float, budgets: Budgets) -> None:
        self.job = job
        self._budgets = budgets
        self.timeline = Timeline(job.on_memory)
        self._time_limit = time_limit
        self._ahead = False
        self._waiting: Worker | None = None

    @property
    def budgets(self) -> Budgets:
        return self._budgets

    @contextmanager
    def starting_ahead(self) -> Iterator[None]:
        """Let each worker do its imports during the step before its own, to save time.

        It gets its request only after that step's worker has ended.
        """
        self._ahead = True
        try:
            yield
        finally:
            self._ahead = False
            self._dismiss_waiting()

    @contextmanager
    def within(self, budgets: Budgets) -> Iterator[None]:
        """Have the memory watchdog enforce other budgets for the workers of this block."""
        usual, self._budgets = self._budgets, budgets
        try:
            yield
        finally:
            self._budgets = usual

    def log(self, message: str) -> None:
        self.job.on_log(f"{OWN_LINE} {message}")

    def reclaim(self, onnx: Path | None) -> None:
        drop_from_page_cache(filter(None, [onnx, *self.job.folder.iterdir()]))
        self.job.reclaim()

    def run(
        self,
        phase: str,
        request: Request,
        *,
        progress: Callable[[Frozen], float | None] = lambda _: None,
        stall_limit: float = float("inf"),
    ) -> Run:
        """Run one request in a new worker. `stall_limit` is the longest wait for an event."""
        self._check_deadline(phase)
        self.job.on_progress(phase, None)
        log, events = WorkerLog(self.job), list[Frozen]()
        gpu_bytes = stopped = None
        last_event_at = sample_at = time.monotonic()
        worker = self._next_worker()
        try:
            worker.ask(request)
            if self._ahead and _allows_early_start(request):
                with suppress(OSError):  # it only saves time
                    self._waiting = Worker()
            while worker.speaking and not stopped:
                for message in worker.listen(max(0, sample_at - time.monotonic())):
                    if isinstance(message, str):
                        log.add(message)
                        continue
                    last_event_at = time.monotonic()
                    events.append(message)
                    if isinstance(message, GpuUse):
                        gpu_bytes = message.current_bytes
                    elif isinstance(message, ReclaimWanted):
                        self.job.reclaim()
                        worker.resume()
                    elif isinstance(message, Progress):
                        self.job.on_progress(phase, message.fraction)
                    elif (fraction := progress(message)) is not None:
                        self.job.on_progress(phase, fraction)
                if (now := time.monotonic()) >= sample_at:
                    self._check_deadline(phase)
                    if now - last_event_at > stall_limit:
                        raise Stopped(_timeout(f"The {phase} step hung for {stall_limit:.0f} s."))
                    sample = self.timeline.sample(worker.pid, phase, gpu_bytes)
                    limits = self._budgets, self.timeline.cgroup
                    stopped = breach(sample, *limits) if sample else None
                    sample_at = now + (next_poll_interval(sample, *limits) if sample else 0.01)
        finally:
            status = worker.close()
        reading = log.reading()
        done = next((event for event in events if isinstance(event, Done)), None)
        if done:
            failure = _with_cause(done.failure, reading)
        elif stopped:
            failure = (stopped,)
        else:
            failure = _with_cause((_crash_finding(phase, status, log.tail()),), reading)
        return Run(tuple(events), failure, reading)

    def _next_worker(self) -> Worker:
        if self._waiting and self._waiting.has_exited():
            self._dismiss_waiting()  # whatever killed it says nothing of the step to come
        worker, self._waiting = self._waiting or Worker(), None
        return worker

    def _dismiss_waiting(self) -> None:
        if self._waiting:
            self._waiting.close()
        self._waiting = None

    def _check_deadline(self, phase: str) -> None:
        if self.job.cancel.is_set():
            raise Stopped(error("cancelled", f"The job was cancelled in its {phase} step."))
        if self.timeline.seconds > self._time_limit:
            message = f"The job passed its limit of {self._time_limit:g} s in its {phase} step."
            raise Stopped(_timeout(message))


def _allows_early_start(request: Request) -> bool:
    """Return True if the next worker may start meanwhile. Never beside a builder or an engine."""
    if isinstance(request, ReferenceRequest):
        return not isinstance(request.source, EngineHandle)
    return isinstance(request, IdentifyRequest | InspectRequest)


def _timeout(message: str) -> Finding:
    return error("timeout", message, "If the step is slow and not stuck, raise `timeout`.")


def _crash_finding(phase: str, status: int, tail: list[str]) -> Finding:
    if status == -signal.SIGKILL:
        message = f"The {phase} worker was killed, most likely by the kernel for lack of memory."
        return error("oom-killed", message, "Stop other programs to free memory.", tail)
    how = f"by {signal.Signals(-status).name}" if status < 0 else f"with status {status}"
    fix = "The evidence is the end of the worker's log. Set `verbose` to keep all of it."
    return error("worker-crashed", f"The {phase} worker ended {how}.", fix, tail)


def _with_cause(failure: tuple[Finding, ...], log: Reading) -> tuple[Finding, ...]:
    """Add the log's errors to a failure. A cause found there comes before a vague failure."""
    if not failure:
        return ()
    first, *rest = failure
    if not first.evidence:
        first = first.model_copy(update={"evidence": log.errors[:_EVIDENCE_LINES]})
    if not CODES[first.code].vague:
        return (first, *rest)
    causes = [found for found in errors(log.findings) if not CODES[found.code].vague]
    # A crash is worth reporting even when its cause is known. "It failed" is not.
    return (*causes, first) if CODES[first.code].crash or not causes else tuple(causes)
