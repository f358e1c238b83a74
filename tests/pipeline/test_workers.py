"""A worker may start during the step before its own, but never beside a builder or an engine."""

import importlib
import os
import pkgutil
import signal
from contextlib import suppress
from pathlib import Path

from tests.support import models
from tests.support.machine import children
from tests.support.running import assert_verified, batches, codes
from trt_agent import protocol
from trt_agent.protocol.requests import Request
from trt_agent.worker.tasks import _TASKS

ROWS = batches("x", "256")


def test_each_request_has_a_task():
    for module in pkgutil.iter_modules(protocol.__path__, "trt_agent.protocol."):
        importlib.import_module(module.name)
    assert sorted(kind.__name__ for kind in Request.__subclasses__()) == sorted(_TASKS)


def test_no_process_is_beside_the_builder_or_the_engine(classic):
    before, during = {}, {}

    def count(phase, fraction):
        (before if fraction is None else during)[phase] = len(children(os.getpid()) - others)

    bench, others = classic(), children(os.getpid())
    assert_verified(bench.build(models.relu(), shapes=ROWS, job=bench.job(on_progress=count)))
    assert before == {"preflight": 0, "build": 1, "reference": 0, "verify": 1}
    assert during == {"build": 1, "verify": 1}


def test_a_worker_that_is_never_needed_ends_with_the_job(cpu):
    others = children(os.getpid())
    assert codes(cpu.build(models.relu(), shapes=batches("y", "256"))) == ["bad-spec"]
    assert children(os.getpid()) == others


def test_a_worker_that_is_killed_while_it_waits_is_replaced(cpu):
    killed, others = [], children(os.getpid())

    def kill_the_waiting(phase, fraction):
        for pid in children(os.getpid()) - others if fraction is None else ():
            os.kill(pid, signal.SIGKILL)
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
            killed.append(phase)

    report = cpu.build(models.relu(), shapes=ROWS, job=cpu.job(on_progress=kill_the_waiting))
    assert_verified(report)
    assert (killed, len(report.attempts)) == (["build", "verify"], 1)


def test_a_worker_yields_the_cpu_also_where_linux_shares_it_out_by_session(cpu):
    seen, others = [], children(os.getpid())

    def look(phase, fraction):
        if phase == "verify" and fraction == 0:
            (pid,) = children(os.getpid()) - others
            seen.append(os.getpriority(os.PRIO_PROCESS, pid))
            with suppress(FileNotFoundError):
                seen.append(int(Path(f"/proc/{pid}/autogroup").read_text().split()[-1]))

    cpu.build(models.relu(), shapes=ROWS, job=cpu.job(on_progress=look))
    assert seen[0] == min(19, os.nice(0) + 10)
    assert seen[1:] in ([], [10])
