"""The client by itself: real files, threads and sockets, and no daemon."""

import errno
import os
import shutil
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest

from tests.application.active import ActiveFolder, oldest_python, until
from trt_agent.daemon.traffic.message import TrafficMessage
from trt_agent_client import Model, NoEngineError
from trt_agent_client.reporting import Reporter

CLIENT = Path(__file__).parents[2] / "client"


class Engine:
    def __init__(self, plan):
        self.text, self.is_freed = plan[:].decode(), False


class Application:
    """Its `load` fails for a plan that is in `refusals`."""

    def __init__(self):
        self.events, self.refusals = [], {}

    def load(self, plan):
        engine = Engine(plan)
        self.events.append(f"load {engine.text}")
        if engine.text in self.refusals:
            if refusal := self.refusals[engine.text]:
                raise refusal
            return None
        return engine

    def unload(self, engine):
        engine.is_freed = True
        self.events.append(f"unload {engine.text}")


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr("trt_agent_client.model._POLL_SECONDS", 0.005)
    monkeypatch.setattr("trt_agent_client.model._REPORT_SECONDS", 0.01)


@pytest.fixture
def folder(tmp_path_factory):
    with closing(ActiveFolder(tmp_path_factory.mktemp("s"))) as folder:
        folder.publish(1)
        yield folder


@pytest.fixture
def app():
    return Application()


@pytest.fixture
def start(folder, app):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            Model("net", app.load, app.unload, folder.root, **options)
        )


def used(model):
    with model.use() as engine:
        return engine.text


def test_a_call_keeps_its_engine_and_the_next_call_gets_the_new_one(folder, app, start):
    model = start()
    with model.use() as first:
        folder.publish(2)
        until(lambda: model.engine_id == "2-abcdef")
        assert (used(model), first.is_freed) == ("plan 2", False)
    freed = weakref.ref(first)
    del first
    until(lambda: freed() is None)
    model.close()
    assert app.events == ["load plan 1", "load plan 2", "unload plan 1", "unload plan 2"]
    with pytest.raises(NoEngineError, match="closed"):
        used(model)


def test_calls_go_on_during_a_slow_load_of_a_read_only_map(folder):
    is_loading, may_end = threading.Event(), threading.Event()

    def load(plan, manifest):
        assert memoryview(plan).readonly
        if manifest["id"] == "2-abcdef":
            is_loading.set()
            may_end.wait()
        return Engine(plan)

    with Model("net", load, state_dir=folder.root, pass_manifest=True) as model:
        folder.publish(2)
        assert is_loading.wait(30)
        assert used(model) == "plan 1"
        may_end.set()
        until(lambda: used(model) == "plan 2")


@pytest.mark.parametrize(
    ("refusal", "state"),
    [
        (ValueError("no such tensor"), "failed"),
        (None, "failed"),
        (SystemExit(1), "failed"),
        (RuntimeError("zoom has no room"), "failed"),
        (MemoryError(), "out-of-memory"),
        (OSError(errno.ENOMEM, "mmap"), "out-of-memory"),
        (RuntimeError("cudaErrorMemoryAllocation"), "out-of-memory"),
        (RuntimeError("CUDA out of memory. Tried to allocate 2 GiB"), "out-of-memory"),
    ],
    ids=repr,
)
def test_a_failed_load_keeps_the_old_engine_and_is_reported(folder, app, start, refusal, state):
    folder.listen()
    model, app.refusals["plan 2"] = start(), refusal
    folder.publish(2)
    until(lambda: folder.heard(engine="2-abcdef", state=state))
    assert (used(model), model.engine_id) == ("plan 1", "1-abcdef")
    folder.publish(1)
    folder.publish(3)
    until(lambda: used(model) == "plan 3")
    assert app.events.count("load plan 1") == app.events.count("load plan 2") == 1


def test_a_failed_load_is_tried_again(folder, app, start, monkeypatch):
    monkeypatch.setattr("trt_agent_client.loader._RETRY_SECONDS", 0.02)
    app.refusals["plan 1"] = MemoryError("not now")
    model = start()
    with pytest.raises(NoEngineError, match="not now"):
        used(model)
    app.refusals.clear()
    model.wait(30)
    assert used(model) == "plan 1"


@pytest.mark.parametrize("first", ["plan", "manifest"])
def test_a_plan_is_not_loaded_until_its_manifest_matches(folder, app, start, first):
    model = start()
    steps = [lambda: folder.put_plan(b"plan 2"), lambda: folder.put_manifest(2, b"plan 2")]
    steps.pop(first == "manifest")()
    time.sleep(0.1)
    assert (app.events, model.engine_id) == (["load plan 1"], "1-abcdef")
    steps.pop()()
    until(lambda: (used(model), model.engine_id) == ("plan 2", "2-abcdef"))


@pytest.mark.parametrize("junk", [b"", b"\xff\0", b"[]", b'{"id": 2}', b"[" * 100_000], ids=len)
def test_a_damaged_manifest_changes_nothing(folder, start, junk):
    model = start()
    folder.manifest.write_bytes(junk)
    folder.put_plan(b"plan 2")
    time.sleep(0.05)
    assert used(model) == "plan 1"
    folder.put_manifest(2, b"plan 2")
    until(lambda: used(model) == "plan 2")


def test_a_plan_with_no_manifest_is_followed_as_on_a_full_disk(folder, start):
    model = start()
    folder.put_plan(b"plan 2")
    folder.manifest.unlink()
    until(lambda: used(model) == "plan 2")
    assert model.engine_id is None
    folder.put_manifest(2, b"plan 2")
    until(lambda: model.engine_id == "2-abcdef")


def test_it_waits_for_a_first_engine_and_keeps_one_whose_files_are_gone(folder, start):
    shutil.rmtree(folder.plan.parent)
    model = start()
    with pytest.raises(NoEngineError, match=r"net\.plan doesn't exist\. Deploy the model"):
        model.wait(0.01)
    folder.plan.parent.mkdir()
    folder.publish(1)
    model.wait(30)
    shutil.rmtree(folder.plan.parent)
    time.sleep(0.05)
    assert used(model) == "plan 1"


def test_unload_first_never_holds_two_and_goes_back_after_a_failure(folder, app, start):
    model, app.refusals["plan 3"] = start(unload_first=True), ValueError()
    for number, count in ((2, 3), (3, 6)):
        folder.publish(number)
        until(lambda: used(model) and len(app.events) == count)  # noqa: B023
    assert used(model) == "plan 2"
    assert app.events[1:] == [
        *("unload plan 1", "load plan 2"),
        *("unload plan 2", "load plan 3", "load plan 2"),
    ]


@pytest.mark.parametrize("unload_first", [False, True])
def test_no_thread_sees_a_freed_engine_and_every_call_is_counted(folder, app, start, unload_first):
    folder.listen()
    model, done = start(unload_first=unload_first), threading.Event()

    def call():
        calls = 0
        while not done.is_set():
            with model.use() as engine, model.use() as nested:
                time.sleep(0.0005)
                assert not engine.is_freed
                assert not nested.is_freed
            calls += 2
        return calls

    with ThreadPoolExecutor(6) as pool:
        callers = [pool.submit(call) for _ in range(6)]
        try:
            for number in range(2, 22):
                folder.publish(number)
                until(lambda: folder.heard() and model.engine_id == f"{number}-abcdef")  # noqa: B023
        finally:
            done.set()
    until(lambda: folder.total("calls") == sum(caller.result() for caller in callers))
    model.close()
    assert sum(event.startswith("unload") for event in app.events) == 21


def test_a_call_reports_its_time_and_its_exception_in_a_message_that_the_daemon_takes(
    folder, start
):
    folder.listen()
    model = start()
    with pytest.raises(ValueError, match="bad frame"), model.use():
        raise ValueError("bad frame \udc80" + "x" * 100_000)
    with suppress(KeyboardInterrupt), model.use():
        raise KeyboardInterrupt
    with model.use():
        time.sleep(0.05)
    until(lambda: folder.total("calls") == 2)
    messages = list(map(TrafficMessage.model_validate, folder.heard()))
    assert (messages[0].state, folder.total("errors")) == ("loading", 1)
    assert any(each.error.startswith("ValueError: bad frame") for each in messages)
    assert max(micros for each in messages for micros, _ in each.latency_us) >= 48_000


def test_a_daemon_that_is_absent_stuck_or_restarted_holds_up_no_call(folder, start):
    model = start()
    assert used(model) == "plan 1"
    folder.listen()  # Nobody reads it, so its queue fills.
    for _ in range(1000):
        used(model)
        time.sleep(0.0003)
    until(lambda: folder.total("calls") >= 1000)
    before = folder.total("calls")
    folder.listen()
    used(model)
    until(lambda: folder.total("calls") == before + 1)


def test_a_user_outside_the_group_is_warned_once_and_its_calls_pass(folder):
    folder.listen()
    (folder.root / "traffic/socket").chmod(0)
    script = (
        "import sys, time; from trt_agent_client import Model\n"
        "with Model('net', len, state_dir=sys.argv[1]) as model:\n"
        "    for _ in range(5):\n"
        "        with model.use(): time.sleep(0.2)"
    )
    command = [sys.executable, "-c", script, folder.root]
    if os.geteuid() == 0:
        command = ["setpriv", "--bounding-set=-dac_override", *command]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stderr.count("Add this user to the daemon's application_group") == 1


@pytest.mark.parametrize("is_mounted", [False, True])
def test_a_missing_mount_is_warned_of_but_a_stopped_daemon_is_not(folder, caplog, is_mounted):
    if is_mounted:
        (folder.root / "traffic").mkdir()
    reporter = Reporter(folder.root, "net")
    reporter.begin("1-abcdef", "loaded")
    reporter.flush()
    reporter.flush()
    assert caplog.text.count("In a container, mount it") == (not is_mounted)


def test_closing_inside_a_call_unloads_after_it(start):
    model = start()
    with model.use() as engine:
        model.close()
        time.sleep(0.05)
        assert not engine.is_freed
    until(lambda: engine.is_freed)


def test_swaps_leave_no_descriptor_or_mapping_behind(folder, start):
    def held():
        descriptors = Path("/proc/self/fd").iterdir()
        names = [*map(os.path.realpath, descriptors), Path("/proc/self/maps").read_text()]
        return sum(name.count(str(folder.root)) for name in names)

    model = start()
    before = held()
    for number in range(2, 12):
        folder.publish(number)
        until(lambda: used(model) == f"plan {number}")  # noqa: B023
    until(lambda: held() == before)


@pytest.mark.parametrize("name", ["", "../net", "net/"])
def test_a_bad_name_is_refused(name):
    with pytest.raises(ValueError, match="not a model's name"):
        Model(name, len)


FORKING = """
import os, sys, time
from trt_agent_client import Model
model = Model("net", lambda plan: plan[:], state_dir=sys.argv[1])
if os.fork():
    sys.exit(os.wait()[1])
print("forked", flush=True)
while True:
    with model.use() as engine:
        if engine == b"plan 2":
            break
    time.sleep(0.01)
"""


def test_a_forked_child_follows_a_swap_on_the_oldest_python_with_no_packages(folder):
    folder.listen()
    command = [oldest_python(), "-S", "-B", "-c", FORKING, folder.root]
    with subprocess.Popen(command, env={"PYTHONPATH": CLIENT}, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"forked\n"
        folder.publish(2)
        until(lambda: folder.heard(engine="2-abcdef", calls=1))
    assert process.returncode == 0
