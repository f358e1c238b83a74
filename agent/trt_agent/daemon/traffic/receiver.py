"""The socket that applications report to. It takes counts, gives no answer and runs no command."""

import grp
import logging
import os
import select
import socket
from contextlib import suppress

from pydantic import ValidationError

from trt_agent.daemon.context import DaemonContext
from trt_agent.daemon.fit import memory_to_run
from trt_agent.daemon.traffic.message import MAX_MESSAGE_BYTES, TrafficMessage
from trt_agent.device.memory import read_memory
from trt_agent.findings import Finding, warning
from trt_agent.hashing import Signature, signature
from trt_agent.printable import printable
from trt_agent.store.atomic import make_folder
from trt_agent.store.records import EngineRecord

log = logging.getLogger(__name__)

DEFAULT_GROUP = "trt-agent-app"
_CHECK_SECONDS = 2.0
_LOG_SECONDS = 600.0


class TrafficReceiver:
    """The folder is never replaced, so a container's mount of it outlasts the daemon's restarts."""

    def __init__(self, context: DaemonContext) -> None:
        self._context = context
        self._folder = context.store.layout.root / "traffic"
        self._path = self._folder / "socket"
        self._socket: socket.socket | None = None
        self._bound: tuple[Signature, str | None] | None = None
        """The socket file as we left it, and the group that the config named."""
        self._checked_at = self._logged_at = -_LOG_SECONDS
        self.findings: tuple[Finding, ...] = ()
        """Why applications can't report."""

    def step(self) -> None:
        """Take one message, or wait a while for it."""
        if self._context.now().uptime - self._checked_at >= _CHECK_SECONDS:
            self.open()
        if self._socket is None:
            self._context.stopping.wait(_CHECK_SECONDS)
            return
        waiting = select.poll()
        waiting.register(self._socket, select.POLLIN)
        waiting.poll(1000 * _CHECK_SECONDS)
        with suppress(BlockingIOError):
            self.take(self._socket.recv(MAX_MESSAGE_BYTES, socket.MSG_DONTWAIT))

    def open(self) -> None:
        """Make the socket, unless it is in place. A failure costs only the reports."""
        self._checked_at, group = self._context.now().uptime, self._context.config.application_group
        if self._bound == (signature(self._path), group) and not self.findings:
            return
        before, self.findings = self.findings, ()
        try:
            if self._bound is None or self._bound[0] != signature(self._path):
                self._bind()
            self._admit(group)
            self._bound = signature(self._path), group
        except OSError as problem:
            self._bound = None
            self._refuse(f"{problem.strerror}.", "Let the daemon's user write in its folder.")
        if self.findings and self.findings != before:
            log.warning("%s %s", self.findings[0].message, self.findings[0].fix)

    def interrupt(self) -> None:
        """End the wait of `step`."""
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RD)

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            with suppress(OSError):
                self._path.unlink()
        self._socket = self._bound = None

    def take(self, data: bytes) -> None:
        try:
            message = TrafficMessage.model_validate_json(data)
        except ValidationError as problem:
            first = problem.errors()[0]
            return self._drop(f"{'.'.join(map(str, first['loc'])) or 'message'}: {first['msg']}")
        model = self._context.models.get(message.model)
        engine = model.store.engines.get(message.engine) if model else None
        if model is None or engine is None:
            return self._drop(f"there is no engine {message.engine} of {message.model!r:.80}")
        if message.state == "failed" and self._is_memory_short(engine):
            message = message.model_copy(update={"state": "out-of-memory"})
        return model.traffic.add(message, self._context.now().uptime, model.entry.traffic_limits)

    def _is_memory_short(self, engine: EngineRecord) -> bool:
        """TensorRT returns None whatever the cause, so the application may not know this."""
        memory = read_memory(self._context.config.device_root)
        return memory is not None and memory.usable_bytes < memory_to_run(engine)

    def _bind(self) -> None:
        self.close()
        make_folder(self._folder, 0o700)
        self._path.unlink(missing_ok=True)
        receiver = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        folder = os.open(self._folder, os.O_PATH)
        try:
            # Through the descriptor, because a socket's address has room for only 107 bytes.
            receiver.bind(f"/proc/self/fd/{folder}/{self._path.name}")
        except OSError:
            receiver.close()
            raise
        finally:
            os.close(folder)
        self._socket = receiver

    def _admit(self, group: str | None) -> None:
        """Open the socket to the application's group, and to nobody else."""
        name = group or DEFAULT_GROUP
        try:
            self._give_to(int(name) if name.isdecimal() else grp.getgrnam(name).gr_gid)
        except (KeyError, PermissionError):
            self._give_to(os.getegid())
            if group:
                fix = "Create it, make the daemon's user a member, and restart the daemon."
                self._refuse(f"The daemon is not in a group {group}.", fix)

    def _give_to(self, gid: int) -> None:
        for path, mode in ((self._path, 0o660), (self._folder, 0o750)):
            os.chown(path, -1, gid)
            path.chmod(mode)

    def _refuse(self, reason: str, fix: str) -> None:
        message = f"Applications can't report to {self._path}. {reason}"
        self.findings = (warning("traffic-unavailable", message, fix),)

    def _drop(self, reason: str) -> None:
        context = self._context
        context.metrics.dropped_messages.inc()
        if context.now().uptime - self._logged_at >= _LOG_SECONDS:
            self._logged_at = context.now().uptime
            log.warning("An application's report was dropped: %s", printable(reason))
