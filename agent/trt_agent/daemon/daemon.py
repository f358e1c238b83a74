"""The daemon without its HTTP server: puts its parts together, and starts and stops them."""

import hashlib
import logging
from contextlib import suppress

from trt_agent.daemon.builds.build_loop import BuildLoop
from trt_agent.daemon.builds.queue import BuildQueue
from trt_agent.daemon.builds.recovery import recover, requeue_interrupted
from trt_agent.daemon.commands import Commands
from trt_agent.daemon.context import DaemonContext
from trt_agent.daemon.reconcile.reconciler import Reconciler, Spawn
from trt_agent.daemon.releases.exporter import Exporter
from trt_agent.daemon.releases.importer import Importer
from trt_agent.daemon.releases.puller import Puller
from trt_agent.daemon.spec_reader import SpecReader
from trt_agent.daemon.traffic.receiver import TrafficReceiver
from trt_agent.device import Telemetry, read_board
from trt_agent.spec.config import Config
from trt_agent.store.atomic import write_file
from trt_agent.store.events import Event
from trt_agent.store.store import Store

log = logging.getLogger(__name__)

_STOP_SECONDS = 25.0


class Daemon:
    def __init__(self, config: Config, store: Store, spawn: Spawn | None = None) -> None:
        """`spawn` runs the reconciler's slow actions. By default, each gets a thread."""
        context = self.context = DaemonContext(config, store)
        self.queue = BuildQueue(context)
        self.reconciler = Reconciler(context, self.queue, spawn or context.liveness.run_once)
        self.builds = BuildLoop(context, self.queue)
        self.specs = SpecReader(context, self.queue)
        self.commands = Commands(context, self.queue, self.reconciler, self.specs)
        self.exporter = Exporter(context, self.queue)
        self.importer = Importer(context, self.commands)
        self.puller = Puller(context, self.commands, self.importer)
        self.traffic = TrafficReceiver(context)
        self.board = read_board(config.device_root)
        self.telemetry = Telemetry(config.device_root)
        self.config_in_force = True
        """False after a reload that was refused."""
        with context.lock:
            recover(context, self.queue)

    def start(self) -> None:
        self.telemetry.start()
        liveness = self.context.liveness
        self.traffic.open()
        liveness.run_loop("traffic", self.traffic.step)
        liveness.run_loop("reconciler", self.reconciler.step)
        liveness.run_loop("spec reader", self.specs.step)
        liveness.run_loop("builder", self.builds.step)
        liveness.run_loop("puller", self.puller.step)

    def interrupt(self) -> None:
        with self.context.lock:
            self.context.stopping.set()
            self.queue.interrupt()
            self.traffic.interrupt()
            self.reconciler.cancel_tasks()
            self.context.lock.notify_all()

    def stop(self) -> None:
        self.interrupt()
        self.context.liveness.join(_STOP_SECONDS)
        with self.context.lock:
            requeue_interrupted(self.context, self.queue)
            for model in self.context.models.values():
                model.traffic.save()
        self.traffic.close()
        self.telemetry.stop()

    def reconfigure(self, config: Config) -> None:
        """Apply a new config, and return once every model's spec has been read again."""
        context = self.context
        with context.lock:
            if config.backend != context.config.backend:
                context.platform.invalidate()
            for name, model in context.models.items():
                entry = config.entry(name)
                if not (entry.onnx or entry.pull or model.store.upload):
                    self.commands.stop_managing(model)
            context.config = config
            context.update_models()
            for model in context.models.values():
                if not model.store.state.status.trial:
                    model.delivery = None  # The new config may have fixed one that failed.
            self.specs.expect(context.models.values())
            context.lock.notify_all()
        self.specs.read_expected()

    def note_token(self, token: bytes) -> None:
        """Add to the history if the token is not the one that was last in force."""
        store, token_file = self.context.store, self.context.config.token_file
        path, digest = store.layout.root / "token.sha256", hashlib.sha256(token).hexdigest()
        with self.context.lock, suppress(OSError):
            before = path.read_text() if path.exists() else None
            if before == digest:
                return
            if before is not None:
                now, reason = self.context.now().wall, f"{token_file} holds another token."
                store.events.add(
                    Event(at=now, action="token-change", by="token file", reason=reason)
                )
            write_file(path, digest.encode(), 0o600)
