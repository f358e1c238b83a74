"""The process: its socket, its signals, and what it tells systemd."""

import asyncio
import ipaddress
import logging
import signal
import socket
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import uvicorn

from trt_agent import __version__
from trt_agent.daemon.daemon import Daemon
from trt_agent.daemon.http.app import make_app
from trt_agent.daemon.http.token import load_token
from trt_agent.daemon.systemd import Notifier, configure_logging
from trt_agent.findings import Exit, Failure, error, exit_code, findings_of
from trt_agent.printable import printable
from trt_agent.spec.config import Address
from trt_agent.spec.config_file import load_config
from trt_agent.store.store import Store

log = logging.getLogger(__name__)

_NEED_A_RESTART = ("listen", "tls", "state_dir", "device_root")
_WATCHDOG_SECONDS = 5.0
_GRACE_SECONDS = 3


def main(config_path: Path) -> Exit:
    """Serve until SIGTERM or SIGINT, and return the exit status."""
    configure_logging()
    try:
        _serve(config_path)
    except Failure as failure:
        for finding in failure.findings:
            log.error("%s: %s\nFix: %s", finding.code, printable(finding.message), finding.fix)
        return exit_code(failure.findings)
    return Exit.DONE


def _serve(config_path: Path) -> None:
    notifier = Notifier()
    config = load_config(config_path)
    with _refusing(f"{config.state_dir} can't be used", "Let the daemon's user write there."):
        store = Store(config.state_dir)
    with closing(store), _listen(config.listen) as listener:
        daemon = Daemon(config, store)
        server = _Server(daemon, config_path, notifier)
        announce(Address(*listener.getsockname()[:2]), tls=config.tls is not None)
        try:
            daemon.start()
            server.run([listener])
        finally:
            daemon.stop()
    log.info("Stopped")


class _Server(uvicorn.Server):
    def __init__(self, daemon: Daemon, config_path: Path, notifier: Notifier) -> None:
        self._daemon, self._config_path, self._notifier = daemon, config_path, notifier
        self._token = load_token(daemon.context.config.token_file)
        daemon.note_token(self._token)
        self._reload_wanted = asyncio.Event()
        tls = daemon.context.config.tls
        settings = uvicorn.Config(
            make_app(daemon, lambda: self._token),
            ssl_certfile=tls.cert_file if tls else None,
            ssl_keyfile=tls.key_file if tls else None,
            timeout_graceful_shutdown=_GRACE_SECONDS,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
        )
        files = f"the TLS files {settings.ssl_certfile} and {settings.ssl_keyfile}"
        with _refusing(f"{files} can't be used", "Give a PEM certificate and its key."):
            settings.load()
        super().__init__(settings)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Replace uvicorn's handlers, which would end the process before the build has stopped."""
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._stop)
        loop.add_signal_handler(signal.SIGINT, self._stop)
        loop.add_signal_handler(signal.SIGHUP, self._reload_wanted.set)
        yield

    async def main_loop(self) -> None:
        self._notifier.send("READY=1", self._status())
        tasks = [asyncio.create_task(task()) for task in (self._feed_watchdog, self._reloads)]
        await super().main_loop()
        for task in tasks:
            task.cancel()

    def _stop(self) -> None:
        self._notifier.send("STOPPING=1")
        self.should_exit = True
        self._daemon.interrupt()

    async def _feed_watchdog(self) -> None:
        """Feed the watchdog from the loop that answers HTTP, so that it covers that loop too."""
        watchdog = self._notifier.watchdog_seconds
        while True:
            if stuck := self._daemon.context.liveness.overdue():
                log.critical("Past its deadline: the %s thread", " and the ".join(stuck))
            else:
                self._notifier.send(self._status(), *(["WATCHDOG=1"] if watchdog else []))
            await asyncio.sleep(min(watchdog / 3 or _WATCHDOG_SECONDS, _WATCHDOG_SECONDS))

    def _status(self) -> str:
        context = self._daemon.context
        states = Counter(m.health_state(context.now().uptime) for m in context.models.values())
        words = [f"{count} {state}" for state, count in sorted(states.items())] or ["no models"]
        words += [f"building {build.model}" for build in self._daemon.queue.records("running")]
        platform, findings = context.platform.current
        if not platform:  # The installer waits for this to go.
            words.append(f"no platform: {findings[0].code}" if findings else "identifying")
        return f"STATUS={', '.join(words)}"

    async def _reloads(self) -> None:
        while True:
            await self._reload_wanted.wait()
            self._reload_wanted.clear()
            self._notifier.send("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
            try:
                await asyncio.to_thread(self._reload)
            except (Failure, OSError) as problem:
                self._daemon.config_in_force = False
                for finding in findings_of(problem):
                    log.error("The old config stays in force: %s. %s", finding.message, finding.fix)
            self._notifier.send("READY=1")

    def _reload(self) -> None:
        old, new = self._daemon.context.config, load_config(self._config_path)
        kept = {k: getattr(old, k) for k in _NEED_A_RESTART if getattr(old, k) != getattr(new, k)}
        if kept:
            log.warning("A change of %s takes a restart", " or ".join(kept))
        if "state_dir" in kept:
            kept["token_file"] = old.token_file
        config = new.model_copy(update=kept)
        self._token = load_token(config.token_file)
        self._daemon.reconfigure(config)
        self._daemon.note_token(self._token)
        self._daemon.config_in_force = True
        log.info("The config was reloaded")


@contextmanager
def _refusing(message: str, fix: str) -> Iterator[None]:
    try:
        yield
    except OSError as problem:
        raise Failure(error("cannot-serve", f"{message}: {problem}", fix)) from None


def _listen(address: Address) -> socket.socket:
    with _refusing(f"{address} can't be listened on", "Free the port, or change listen."):
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        listener = socket.create_server(address, family=family)
    # Connections inherit it. Without it, each answer on a kept connection waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def announce(address: Address, *, tls: bool) -> None:
    log.info("trt-agent %s is at %s://%s", __version__, "https" if tls else "http", address)
    if not tls and not ipaddress.ip_address(address.host).is_loopback:
        log.warning(
            "%s is open to the network without TLS, so the token travels in the clear", address
        )
