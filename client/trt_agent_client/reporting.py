"""Tells the daemon how each load of an engine is doing. Nothing here blocks or raises."""

from __future__ import annotations

import errno
import json
import logging
import os
import re
import socket
import threading
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

log = logging.getLogger(__package__)

_HEARTBEAT_SECONDS = 1.0
_KEEP_ENDED_SECONDS = 30.0
_MAX_ERROR_LENGTH = 200
_MAX_LATENCIES = 1024
_MAX_SOCKET_PATH = 107
_LATENCY_BITS = 6
_OUT_OF_MEMORY = re.compile(
    r"out.?of.?memory|\bOOM\b|ErrorMemoryAllocation|bad_alloc|ALLOC_FAILED|NvMapMemAlloc"
    r"|(failed to|cannot|can't|could not|unable to) allocate|(insufficient|not enough) \w* ?memory",
    re.IGNORECASE,
)


def is_out_of_memory(problem: BaseException | None) -> bool:
    """Return True if an exception, or one that led to it, tells of a lack of memory."""
    for _ in range(16):  # The chain can be a cycle.
        if problem is None:
            break
        is_enomem = isinstance(problem, OSError) and problem.errno == errno.ENOMEM
        if (
            is_enomem
            or isinstance(problem, MemoryError)
            or _OUT_OF_MEMORY.search(summarize(problem))
        ):
            return True
        problem = problem.__cause__ or problem.__context__
    return False


def summarize(problem: BaseException) -> str:
    """Return an exception's type and message."""
    try:
        return f"{type(problem).__name__}: {problem}"
    except Exception:  # noqa: BLE001 - a broken __str__ must not replace the application's error
        return type(problem).__name__


class LoadReport:
    """The state of one load of one engine, and the calls that have not been reported yet."""

    def __init__(self, engine: str | None, state: str) -> None:
        self.engine, self.state, self.token = engine, state, os.urandom(8).hex()
        self.has_passed = False
        self.ended_at: float | None = None
        self.sent_at, self.sent_state = 0.0, ""
        self._latencies: Counter[int] = Counter()
        self._errors = 0
        self._error = ""
        self._lock = threading.RLock()  # Reentrant, because a signal handler may make a call.

    def add_call(self, microseconds: int, problem: BaseException | None) -> None:
        # Rounding down by at most 3% keeps the message small at any rate of calls.
        shift = microseconds.bit_length() - _LATENCY_BITS
        rounded = microseconds >> shift << shift if shift > 0 else microseconds
        with self._lock:
            self._latencies[rounded] += 1
            if problem is not None:
                self._errors += 1
                self._error = summarize(problem)

    def fail(self, problem: BaseException) -> None:
        with self._lock:
            self._error = summarize(problem)
            self.state = "out-of-memory" if is_out_of_memory(problem) else "failed"

    def end(self) -> None:
        """Have it reported one last time."""
        if self.state in ("loading", "loaded"):
            self.state = "closed"
        self.ended_at = time.monotonic()

    def is_due(self, now: float) -> bool:
        has_news = bool(self._latencies) or self.state != self.sent_state
        return has_news or now - self.sent_at >= _HEARTBEAT_SECONDS

    def take(self) -> dict[str, Any]:
        """Return the fields of a message, and start counting from zero."""
        with self._lock:
            latencies, self._latencies = self._latencies, Counter()
            errors, self._errors = self._errors, 0
            text = self._error[:_MAX_ERROR_LENGTH].encode(errors="replace").decode()
            return {
                "engine": self.engine,
                "load": self.token,
                "state": self.state,
                "calls": sum(latencies.values()),
                "errors": errors,
                "latency_us": list(latencies.items())[:_MAX_LATENCIES],
                "error": text,
            }

    def put_back(self, fields: dict[str, Any]) -> None:
        with self._lock:
            self._latencies.update(dict(fields["latency_us"]))
            self._errors += fields["errors"]


class Reporter:
    """Sends one model's reports as datagrams."""

    def __init__(self, state_dir: Path, model: str) -> None:
        self._path, self._model = state_dir / "traffic" / "socket", model
        self._reports: list[LoadReport] = []
        self._send_errno: int | None = None
        self._has_warned = False

    def begin(self, engine: str | None, state: str) -> LoadReport:
        """Report a load at once, because the process may not survive it."""
        report = LoadReport(engine, state)
        self.send(report)
        self._reports.append(report)
        return report

    def flush(self) -> None:
        """Send what is due, and forget the loads that have ended."""
        now = time.monotonic()
        for report in self._reports.copy():
            ended_at = report.ended_at
            is_sent = self.send(report) if ended_at or report.is_due(now) else False
            if ended_at and (is_sent or now - ended_at > _KEEP_ENDED_SECONDS):
                self._reports.remove(report)
        # This is done here and not in `send`, because a log handler may block.
        if not self._has_warned and (fix := self._setup_fix()):
            self._has_warned = True
            log.warning("%s: no report can reach %s. %s", self._model, self._path, fix)

    def _setup_fix(self) -> str | None:
        """Say what to change if reports would fail even with the daemon running."""
        if self._send_errno == errno.EACCES:
            return "Add this user to the daemon's application_group, trt-agent-app by default."
        if self._send_errno == errno.ENOENT and not os.path.isdir(self._path.parent):  # noqa: PTH112
            return "Its folder is missing. In a container, mount it."
        return None

    def end_all(self) -> None:
        for report in self._reports.copy():
            report.end()
            self.send(report)

    def send(self, report: LoadReport) -> bool:
        """Return False if the daemon is busy. Then the counts go with the next message."""
        fields = report.take()
        try:
            if report.engine:
                self._send(json.dumps({"model": self._model, **fields}).encode())
        except BlockingIOError:
            report.put_back(fields)
            return False
        except (OSError, MemoryError) as problem:
            # No daemon hears us. Old calls would mislead the next one, so they are dropped.
            self._send_errno = getattr(problem, "errno", None)
        report.sent_at, report.sent_state = time.monotonic(), fields["state"]
        return True

    def _send(self, message: bytes) -> None:
        """Use a new socket each time, so that neither a fork nor a new daemon needs any care."""
        with ExitStack() as stack:
            address = os.fsencode(self._path)
            if len(address) > _MAX_SOCKET_PATH:
                folder = os.open(self._path.parent, os.O_PATH)
                stack.callback(os.close, folder)
                address = os.fsencode(f"/proc/self/fd/{folder}/{self._path.name}")
            sender = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
            sender.setblocking(False)
            sender.sendto(message, address)
