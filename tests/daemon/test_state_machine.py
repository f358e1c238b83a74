"""Seeded sequences of overlapping commands, reloads, results, crashes and lost records."""

import json
import random
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from tests.daemon.rules import Rules
from tests.daemon.simulation import Simulation
from trt_agent.daemon.http.views import describe
from trt_agent.findings import Failure

STEPS = 40
DELIVERY = {"restart_unit": "camera", "probe": "true"}


class Walk:
    """Each `do_` method is one possible step. The number in WEIGHTS says how often it is taken."""

    WEIGHTS = {  # noqa: RUF012
        "tick": 14, "task": 14, "start_build": 6, "end_build": 6, "settle": 6, "deploy": 9,
        "rebuild": 3, "put": 1, "promote": 3, "rollback": 5, "cancel": 3, "reload": 4, "query": 1,
        "restart": 2, "crash": 2, "lose_record": 2, "corrupt": 1, "go_wrong": 1, "upgrade": 1,
        "wait": 1, "late_gpu": 1, "bad_traffic": 2,
    }  # fmt: skip

    def __init__(self, seed, folder, monkeypatch):
        chance = self.chance = random.Random(seed)
        entry = chance.choice(
            [{}, {"delivery": DELIVERY}, {"delivery": DELIVERY, "stop_units": "camera"}]
        )
        self.sim, self.rules = Simulation(folder, monkeypatch, rollback_if={}, **entry), Rules()
        self.sim.rejected = {3} if entry else set()
        self.in_config = chance.random() < 0.4
        self.spec = self.read = 0
        """The ONNX file of the spec, and the one that the daemon last took note of."""
        self.asked = {}
        """The ONNX file that each build was asked for."""
        self.expected = None
        """What must be live in the end, unless something has broken since."""
        self.trace, self.lost, self.unloadable = [], set(), set()
        if self.in_config:
            self.sim.write_config_model(0)
        self.sim.start()
        self.rules.ask(0)
        if not self.in_config:
            self.request(0, promote=chance.random() < 0.8)

    def run(self):
        for _ in range(STEPS):
            (step,) = self.chance.choices(list(self.WEIGHTS), list(self.WEIGHTS.values()))
            self.trace.append(step)
            before = self.sim.live
            getattr(self, f"do_{step}")()
            if step not in ("tick", "settle", "cancel", "late_gpu"):
                assert self.sim.live == before, "only the reconciler changes the live engine"
            self.see()
        self.finish()

    def see(self):
        live, rules = self.sim.live, self.rules
        rules.see(live)
        if live and live.onnx in self.sim.rejected:
            rules.failing.add(live.id)

    def finish(self):
        sim = self.sim
        self.do_reload(timeout="4h")  # It takes up an upload that no build was asked for.
        self.do_settle()
        sim.wait(3600)  # Past any back-off after a crash.
        self.do_settle()
        history = sim.context.store.history.builds
        assert all(build.finished for build in history.values())
        assert sim.model.store.state.pending_switch is None
        assert not sim.model.error
        assert sim.context.store.stopped_units() == ()
        for build, onnx in self.asked.items():
            if engine := sim.model.store.engines.get(history[build].engine or ""):
                assert sim.context.store.blobs.path(engine.origin.onnx).read_text() == str(onnx)
        failing = sim.rejected | self.unloadable
        is_hindered = self.rules.unusable or self.sim.wrong or self.expected in failing
        if self.expected is not None and not is_hindered:
            assert sim.live.onnx == self.expected
        if sim.live and sim.live.id in self.rules.unusable and not self.sim.wrong:
            assert sim.model.store.state.status.failures, "a broken engine is built again"
        runs = sim.builder_runs
        self.do_restart()
        self.do_settle()
        assert sim.builder_runs == runs or self.sim.wrong, "a restart is no reason to build"

    def request(self, onnx, promote):
        with suppress(Failure):  # The queue may be full.
            build = self.sim.request_build(onnx, self.chance.random() < 0.4, promote)
            self.spec = self.read = self.asked[build.id] = self.spec if onnx is None else onnx
            self.expected = self.spec if promote else None
            self.rules.ask(self.spec) if promote else self.stay()

    def stay(self):
        self.rules.stay(self.spec, self.sim.model.store.state.hold is not None)

    def switch(self, kind):
        engines = sorted(self.sim.model.store.engines, key=lambda id: int(id.split("-")[0]))
        with suppress(Failure):  # There may be no engine to change to.
            switch = self.sim.switch(kind, self.chance.choice([None, None, *engines]))
            record = self.sim.model.store.engines[switch.engine]
            onnx = int(self.sim.context.store.blobs.path(record.origin.onnx).read_text())
            self.rules.switch(switch.engine, kind == "rollback")
            if kind == "promote" and onnx == self.read == self.spec:
                self.rules.ask(onnx)  # Promoting the spec's own engine asks for the spec.
            self.expected = None if self.sim.rejected and onnx in self.sim.rejected else onnx
            if not self.in_config and self.spec != self.read:
                self.read = self.spec

    def note_spec_was_read(self):
        if self.spec != self.read:
            self.read = self.spec
            self.rules.ask(self.spec)
            self.expected = (
                self.spec if self.in_config and "lose_record" not in self.trace else None
            )

    def do_tick(self):
        self.sim.tick()

    def do_task(self):
        self.sim.run_task(self.chance.randrange(4))

    def do_start_build(self):
        self.sim.start_build()

    def do_end_build(self):
        self.sim.build_error = self.chance.choice([None] * 6 + ["accuracy-loss", "memory-low"])
        if self.sim.build_error:
            self.expected = None
        self.sim.end_build()
        self.sim.build_error = None

    def do_settle(self):
        tick = self.sim.tick
        self.sim.tick = lambda: (tick(), self.see())
        self.sim.run()
        self.sim.tick = tick

    def do_deploy(self):
        onnx = self.chance.randrange(4)
        if self.in_config:
            self.sim.write_config_model(onnx)
            self.spec = onnx
            self.do_reload(timeout="1h")
        else:
            self.request(onnx, promote=self.chance.random() < 0.7)

    def do_rebuild(self):
        self.request(None, promote=self.chance.random() < 0.7)

    def do_put(self):
        if not self.in_config:
            self.spec = self.chance.randrange(4)
            self.sim.commands.put("net", self.sim.upload(self.spec))

    def do_promote(self):
        self.switch("promote")

    def do_rollback(self):
        self.switch("rollback")

    def do_cancel(self):
        builds = [b.record for b in self.sim.daemon.queue.unfinished("net") if not b.cancelled]
        if not builds:
            return
        state, record = self.sim.model.store.state, self.chance.choice(builds)
        if is_the_latest := record.sequence == state.desired.sequence and not record.restore:
            live = self.sim.live
            if state.status.trial and live and record.engine == live.id and state.status.fallback:
                self.rules.switch(state.status.fallback, is_rollback=True)
            self.read = self.spec
        self.expected = None
        self.sim.commands.cancel(record.id, self.sim.author)
        if is_the_latest:
            self.stay()

    def do_reload(self, **change):
        settings = [
            {},
            {"timeout": "2h"},
            {"timeout": "3h"},
            {"max_slowdown": self.chance.randint(2, 3)},
        ]
        if not self.in_config:
            settings += [{"precision": "fp16"}, {"precision": "fp32"}]
        self.sim.reload(**change or self.chance.choice(settings))
        self.note_spec_was_read()

    def do_query(self):
        before = tree(self.sim.folder)
        describe(self.sim.model, None, 0)
        self.sim.model.store.events.read()
        assert tree(self.sim.folder) == before, "queries never write"

    def do_restart(self):
        self.sim.stop()
        self.sim.start()
        self.note_spec_was_read()

    def do_crash(self):
        self.sim.crash()
        self.sim.start()
        self.sim.context.units.start_stopped()
        self.note_spec_was_read()

    def do_late_gpu(self):
        self.sim.gpu = None
        self.do_crash()
        self.expected = None  # A command that needed the GPU has failed.
        self.do_settle()
        self.sim.gpu = "Orin"
        self.sim.wait(10)
        self.do_settle()

    def do_lose_record(self):
        self.sim.crash()
        folder, live = self.sim.folder / "state/models/net", self.sim.live
        files = ["state.json", "upload.json", "history.json"]
        files += [f"{live.id}/engine.json", f"{live.id}/engine.plan"] if live else []
        path = folder / self.chance.choice(files)
        if path.name == "upload.json" and self.spec != self.read:
            path = folder / "state.json"  # An upload that nothing else knows of can't be recovered.
        if path.name == "upload.json" and "put" in self.trace:
            path = folder / "history.json"
        if path.name == "engine.plan" or self.chance.random() < 0.5:
            path.unlink(missing_ok=True)
        elif path.exists():
            path.write_bytes(b"")
        self.expected = None if path.name == "state.json" else self.expected
        self.lost.add(path.name)
        if not live and {"state.json", "history.json"} <= self.lost:
            self.rules.ask(self.spec)  # Nothing tells of a hold, and nothing is live to keep.
        self.sim.start()
        self.sim.context.units.start_stopped()
        self.note_spec_was_read()

    def do_corrupt(self):
        if live := self.sim.live:
            with self.sim.plan.open("a") as file:
                file.write("corrupt")
            self.rules.unusable.add(live.id)

    def do_go_wrong(self):
        if live := self.sim.live:
            self.sim.wrong[live.id] = "accuracy-loss"
            self.rules.failing.add(live.id)
            self.sim.request_check()

    def do_bad_traffic(self):
        if live := self.sim.live:
            message = {"model": "net", "engine": live.id, "state": "failed"}
            self.sim.daemon.traffic.take(json.dumps(message).encode())
            self.rules.failing.add(live.id)
            self.unloadable.add(live.onnx)

    def do_upgrade(self):
        self.sim.upgrade_tensorrt()
        self.rules.unusable |= self.sim.model.store.engines.keys()

    def do_wait(self):
        self.sim.wait(self.chance.choice([10, 1000, 100_000]))


def tree(root):
    return {path: path.stat().st_mtime_ns for path in root.rglob("*")}


def walk(seeds, monkeypatch):
    in_memory = "/dev/shm" if Path("/dev/shm").is_dir() else None
    for seed in seeds:
        folder = Path(tempfile.mkdtemp(dir=in_memory))
        with monkeypatch.context() as patch:
            one = Walk(seed, folder, patch)
            try:
                one.run()
            except BaseException:
                print(f"seed {seed}: {' '.join(one.trace)}")
                print(*reversed(one.sim.model.store.events.read()), sep="\n")
                raise
            finally:
                with suppress(OSError):
                    one.sim.crash()
                shutil.rmtree(folder)


def test_no_sequence_breaks_a_rule(monkeypatch):
    walk(range(100), monkeypatch)


def test_a_damaged_engine_is_built_again_after_its_plan_and_the_state_were_lost(monkeypatch):
    walk([9928], monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(1000, 11_000, 1000))
def test_ten_thousand_sequences(monkeypatch, first):
    walk(range(first, first + 1000), monkeypatch)
