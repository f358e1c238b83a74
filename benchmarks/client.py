"""Measures what `use()` adds to a call, with a real daemon taking the reports."""

import time
from contextlib import closing

from benchmarks.measure import row
from tests.daemon.daemon import Daemon, save_model, until
from trt_agent_client import Model

_CALLS = 500_000


def use_call(bench):
    folder = bench.folder / "client"
    folder.mkdir()
    with closing(Daemon(folder).start()) as daemon:
        daemon.deploy(save_model(folder / "net.onnx").read_bytes())
        with Model("net", load=lambda plan: int, state_dir=daemon.state) as model:

            def ours():
                for _ in range(_CALLS):
                    with model.use() as engine:
                        engine()

            def bare(engine=int):
                for _ in range(_CALLS):
                    engine()

            mine, theirs = bench.in_turn(lambda: _microseconds(ours), lambda: _microseconds(bare))
            until(lambda: daemon.metric("application_calls_total") == bench.rounds * _CALLS)
    yield row("A call inside `use()`", "µs", mine, theirs, 10, difference=True)


def _microseconds(loop):
    start = time.perf_counter()
    loop()
    return (time.perf_counter() - start) / _CALLS * 1e6
