"""What the daemon makes of reports, in the simulation: the real daemon on one thread."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.daemon.simulation import Simulation
from trt_agent.daemon.http.views import describe
from trt_agent.daemon.traffic.calls import Calls, RecentCalls
from trt_agent.daemon.traffic.message import TrafficMessage
from trt_agent.findings import Failure
from trt_agent.spec.config import RollbackLimits
from trt_agent.spec.validation import validate

LIMITS = {"error_rate": 0.02, "p99": "40ms", "over": "5m", "min_calls": 100}
GOOD, SLOW, FAILING = {}, {"ms": 50}, {"errors": 10}
_tokens = itertools.count()


class Board(Simulation):
    def send(self, engine=None, **fields):
        message = {"model": "net", "engine": engine or self.live.id, **fields}
        self.daemon.traffic.take(json.dumps(message).encode())

    def calls(self, count=100, errors=0, ms=10):
        latencies = [[1000 * ms, count]]
        self.send(calls=count, errors=errors, latency_us=latencies, error="ValueError: no boxes")

    def load(self, *states, **fields):
        token = str(next(_tokens))
        for state in ("loading", *states):
            self.send(load=token, state=state, **fields)

    def crash_loop(self, times=3):
        for _ in range(times):
            self.load()
            self.wait(11)

    def deploy(self, onnx):
        self.request_build(onnx)
        return self.run().live.id

    def restart(self):
        self.model.traffic.save()
        self.stop()
        return self.start().run()

    def is_rolled_back(self):
        return self.run().live.onnx == 0

    def view(self):
        return describe(self.model, None, 0)

    def warnings(self):
        found = self.view().findings
        return " ".join(each.message for each in found if each.code == "application-failing")

    def rollbacks(self):
        return [event for event in self.model.store.events.read() if event.action == "rollback"]


@pytest.fixture
def one(tmp_path, monkeypatch):
    board = Board(tmp_path, monkeypatch, rollback_if=LIMITS).start()
    board.deploy(0)
    yield board
    board.crash()


@pytest.fixture
def two(one):
    one.calls(1000)
    one.deploy(1)
    return one


@pytest.mark.parametrize(
    ("fail", "reason"),
    [
        (lambda board: board.calls(errors=3), "3 of 100 calls failed"),
        (lambda board: board.calls(ms=42), "p99 latency of 100 calls is 41.98 ms"),
        (lambda board: board.load("failed", error="No\n\x1b[2Jx"), r"load it (No \x1b[2Jx)"),
        (Board.crash_loop, "crash loop"),
        (
            lambda board: [board.load("closed") for _ in range(3)],
            "3 times in a row, and no call passed",
        ),
    ],
)
def test_each_kind_of_failure_rolls_back_once_and_holds(two, fail, reason):
    fail(two)
    assert two.is_rolled_back()
    fail(two)
    assert two.run().restart().is_rolled_back()
    (event,) = two.rollbacks()
    assert (event.by, two.view().hold.cause, two.builder_runs) == ("trt-agent", "traffic", 2)
    assert reason in event.reason


def test_what_keeps_to_the_limits_stays(two):
    two.calls(99, errors=99, ms=500)
    assert not two.is_rolled_back(), "too few calls"
    two.wait(301)
    two.calls(98)
    two.calls(1, errors=1)
    two.calls(1, errors=1, ms=500)
    assert not two.is_rolled_back(), "exactly at both limits"
    assert two.warnings() == ""


def test_old_good_calls_do_not_hide_new_errors(two):
    two.calls(1_000_000)
    two.wait(301)
    two.calls(errors=3)
    assert two.is_rolled_back()


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "goes_back"),
    [
        (FAILING, FAILING, False),
        (FAILING, {"errors": 12}, False),
        (FAILING, {"errors": 50}, True),
        (SLOW, SLOW, False),
        (SLOW, {"ms": 100}, True),
        (SLOW, FAILING, True),
        (FAILING, SLOW, False),
        (FAILING, FAILING | SLOW, True),
        (None, FAILING, True),
    ],
)
def test_it_goes_back_only_to_a_better_engine(one, old, new, goes_back, restarts):
    if old:
        one.calls(**old)
        one.wait(3600)
        one.calls(1, ms=old.get("ms", 10))  # One late call doesn't replace what was known.
        one.wait(3600)
    one.run().deploy(1)
    if restarts:
        one.restart()
    one.calls(**new)
    assert one.is_rolled_back() == goes_back
    assert goes_back or "was no better" in one.warnings()


@pytest.mark.parametrize("fail", [Board.crash_loop, lambda board: board.load("failed")])
def test_an_application_that_could_not_start_before_is_no_reason(one, fail):
    fail(one)
    one.run().deploy(1)
    fail(one)
    assert not one.is_rolled_back()


def test_an_old_failed_load_does_not_count_against_an_engine_that_then_served(one):
    one.load("failed")
    one.calls()
    one.deploy(1)
    one.load("failed")
    assert one.is_rolled_back()


def test_a_lack_of_memory_is_a_warning(two):
    for _ in range(5):
        two.load("out-of-memory")
        two.wait(20)
    assert not two.is_rolled_back()
    assert "lacks the memory" in two.warnings()


def test_a_failed_load_is_put_down_to_memory_if_the_board_has_none(two):
    (two.folder / "proc").mkdir()
    (two.folder / "proc/meminfo").write_text("MemTotal: 8000000 kB\nMemAvailable: 0 kB\n")
    two.context.config = two.context.config.model_copy(update={"device_root": two.folder})
    two.send(load="a", state="failed")
    (two.folder / "proc/meminfo").unlink()
    two.send(load="a", state="failed")
    assert not two.is_rolled_back()


def test_idle_workers_and_restarts_with_calls_are_no_crash_loop(two):
    for state in ("loading", "loaded", "loaded", "closed"):
        for worker in "abcd":
            two.send(load=worker, state=state)
        two.wait(1)
        assert not two.is_rolled_back()
    for _ in range(5):
        two.load("loaded", calls=1)
        two.wait(60)
    two.crash_loop(2)
    assert not two.is_rolled_back()


def test_an_engine_that_has_served_its_time_stays(two):
    two.reload(rollback_if=LIMITS | {"new_for": "10m"})
    for minute in range(12):
        two.calls()
        two.wait(60)
        if minute == 6:
            two.restart()
    two.calls(errors=100)
    assert not two.is_rolled_back()
    assert "new_for" in two.warnings()


def test_an_engine_that_nobody_has_used_stays_new(two):
    two.wait(30 * 86400)
    two.run().load("failed")
    assert two.is_rolled_back()


def test_without_rollback_if_it_only_warns(two):
    two.reload(rollback_if=None)
    two.load("failed")
    assert not two.is_rolled_back()
    assert "has no `rollback_if`" in two.warnings()


def test_a_promotion_by_hand_is_judged_by_new_reports(two):
    bad = two.live.id
    two.calls(errors=100)
    two.run().switch("promote", bad)
    assert (two.run().live.id, two.view().held) == (bad, False)
    two.calls(errors=100)
    assert two.is_rolled_back()


def test_an_operators_rollback_is_never_undone(two):
    two.calls()
    two.switch("rollback")
    two.run().calls(errors=100)
    assert two.is_rolled_back()
    assert "no engine to fall back on" in two.warnings()


def test_late_reports_of_the_old_engine_do_not_count_against_the_new(two):
    two.send(two.view().previous.id, calls=500, errors=500, state="failed")
    assert not two.is_rolled_back()


def test_a_corrupt_fallback_is_not_used(two):
    two.model.store.path(two.view().previous.id).write_text("corrupt")
    two.calls(errors=100)
    assert (two.run().live.onnx, two.rollbacks()) == (1, [])


def test_a_newer_deploy_is_not_held_by_the_rollback(two):
    two.request_build(2)
    two.calls(errors=100)
    assert (two.run().live.onnx, len(two.rollbacks()), two.view().held) == (2, 1, False)


@pytest.mark.parametrize(
    "fields",
    [
        {"model": "other"},
        {"engine": "99-abcdef"},
        {"calls": 1, "errors": 200},
        {"calls": -200, "errors": -200},
        {"calls": 200, "latency_us": [[10**30, 200]]},
        {"calls": 1, "latency_us": [[10**6, 200]]},
        {"state": "rollback"},
    ],
    ids=str,
)
def test_a_bad_message_is_dropped_and_counted(two, fields):
    two.send(**{"state": "failed"} | fields)
    assert not two.is_rolled_back()
    counted = two.context.metrics.registry.get_sample_value
    assert counted("trt_agent_application_dropped_messages_total") == 1


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 10**7)), min_size=1, max_size=50))
def test_the_window_holds_the_recent_calls_and_their_percentile(calls):
    window, now, times = RecentCalls(), 0, []
    for pause, micros in calls:
        now += pause
        times.append((now, micros))
        message = TrafficMessage(model="net", engine="1-abcdef", calls=1, latency_us=[(micros, 1)])
        window.add(Calls.of(message), now, 30)
        window.expire(now, 30)
    recent = [micros for at, micros in times if now - at <= 30]
    figures = window.total.figures()
    assert figures.calls == len(recent)
    assert 0.968 * max(recent) / 1e6 <= figures.p99_seconds <= max(recent) / 1e6


@pytest.mark.parametrize(
    ("keys", "fix"),
    [
        ({"error_rate": "2"}, "Write 0.02, or 2%."),
        ({"error_rate": "nan"}, "Write 0.02, or 2%."),
        ({"error_rate": "0,02"}, "Write 0.02, or 2%."),
        ({"p99": "40"}, "Write 40ms or 40s."),
        ({"p95": "40ms"}, "p99"),
        ({"min_calls": "0"}, "greater than or equal to 1"),
    ],
)
def test_a_doubtful_limit_is_refused_with_its_fix(keys, fix):
    with pytest.raises(Failure) as refusal:
        validate(RollbackLimits, keys)
    assert fix in refusal.value.findings[0].fix


def test_limits_are_read_as_people_write_them():
    limits = validate(RollbackLimits, {"error_rate": "2 %", "p99": "40 ms"})
    assert (limits.error_rate, limits.p99) == (0.02, 0.04)
