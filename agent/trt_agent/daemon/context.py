"""What the daemon's parts share."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from trt_agent.daemon.fit import Fit, fit_of
from trt_agent.daemon.liveness import Liveness
from trt_agent.daemon.model import ManagedModel
from trt_agent.daemon.model_metrics import EventMetrics
from trt_agent.daemon.platform_monitor import PlatformMonitor
from trt_agent.daemon.reconcile.observed import Clock
from trt_agent.daemon.traffic.tally import TrafficTally
from trt_agent.daemon.units import ApplicationUnits, reclaim
from trt_agent.daemon.worker_lock import WorkerLock
from trt_agent.device.memory import read_memory
from trt_agent.findings import Failure, error
from trt_agent.pipeline import Job
from trt_agent.spec.config import Config
from trt_agent.spec.validation import suggest
from trt_agent.store.records import EngineRecord
from trt_agent.store.store import Store
from trt_agent.store.traffic import TrafficFile

_IN_MEMORY = Path("/dev/shm")


class DaemonContext:
    def __init__(self, config: Config, store: Store) -> None:
        self.config = config
        self.store = store
        self.lock = threading.Condition()
        """Guards every model's state and the queue. Notify it after a change."""
        self.liveness = Liveness()
        self.stopping = self.liveness.stopping
        self.worker_lock = WorkerLock()
        self.platform = PlatformMonitor()
        self.units = ApplicationUnits(store, self.liveness)
        self.metrics = EventMetrics()
        self.models: dict[str, ManagedModel] = {}
        """In config order. It is replaced on change, so reading takes no lock."""
        self.leaving: set[str] = set()
        """Models whose builds and tasks are being stopped, so that they can be removed."""
        self._started = time.monotonic()
        self.update_models()

    def now(self) -> Clock:
        return Clock(wall=time.time(), uptime=time.monotonic() - self._started)

    def update_models(self) -> None:
        """List the config's own models, those that it pulls, and those that were uploaded."""
        models = {}
        for name in dict.fromkeys([*self.config.models, *self.store.models]):
            entry, store = self.config.entry(name), self.store.model(name)
            if (entry.onnx or entry.pull or store.upload) and name not in self.leaving:
                models[name] = self.models.get(name) or self.add_model(name)
                models[name].entry = entry
        self.models = models

    def add_model(self, name: str) -> ManagedModel:
        store, entry = self.store.model(name), self.config.entry(name)
        traffic = TrafficTally(TrafficFile(self.store.layout, name))
        model = ManagedModel(store, entry, self.platform, self.metrics.for_model(name), traffic)
        self.models = self.models | {name: model}
        return model

    def model(self, name: str) -> ManagedModel:
        models = self.models
        if name not in models:
            hint = suggest(name, models) if models else "deploy it, or add it to the config"
            message = f"There is no model named {name!r:.80}."
            raise Failure(error("not-found", message, hint[0].upper() + hint[1:]))
        return models[name]

    def fit(self) -> Fit:
        active = {name: model.store.active for name, model in self.models.items()}
        return fit_of(active, read_memory(self.config.device_root))

    def job(self, cancel: threading.Event, **hooks: Any) -> Job:
        """Return a job that writes nothing, and so can also run on a full disk."""
        return Job(
            folder=self.store.layout.scratch,
            backend=self.config.backend,
            reserve=self.config.reserve,
            reclaim=partial(reclaim, self.config.reclaim_unit),
            cancel=cancel,
            **hooks,
        )

    @contextmanager
    def scratch_job(
        self, cancel: threading.Event, *, on_disk: bool = True, **hooks: Any
    ) -> Iterator[Job]:
        """Yield a job with a folder of its own. The folder's parent is for the job's inputs.

        Without `on_disk` the folder is in memory, so that a health check works on a full disk.
        """
        with self.store.layout.scratch_folder(None if on_disk else _IN_MEMORY) as folder:
            (folder / "job").mkdir()
            yield replace(self.job(cancel, **hooks), folder=folder / "job")

    def identify_platform(self) -> None:
        with self.worker_lock.for_check() as held, suppress(Failure, OSError):
            if held:
                self.platform.identify(self.job(self.stopping))

    def references(self, engine: EngineRecord | None, job: Job) -> Path | None:
        """Lay out an engine's references, unless one is damaged and would fail a good engine."""
        if engine and engine.references and self.store.blobs.intact(engine.references.values()):
            return self.store.blobs.link(engine.references, job.folder.with_name("references"))
        return None
