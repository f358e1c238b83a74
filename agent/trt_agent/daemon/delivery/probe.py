"""Runs the owner's command that tells whether the application works."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from trt_agent.device.memory_file import create_memory_file
from trt_agent.findings import Failure, error
from trt_agent.spec.config import Delivery

_PERIOD_SECONDS = 1.0
_POLL_SECONDS = 0.05
_MIN_RUN_SECONDS = 30.0


def keep_probing(
    delivery: Delivery, variables: Mapping[str, str], abandoned: Callable[[], bool]
) -> None:
    """Run the probe until it has passed or is abandoned. Raise if it fails.

    The probe must first succeed within `probe_for`, while the application loads its engine. It
    must then succeed on every run for another `probe_for`.
    """
    began, passing_since = time.monotonic(), None
    while True:
        started = time.monotonic()
        problem = _run(delivery, variables, abandoned)
        if abandoned():
            return
        now = time.monotonic()
        if problem is None:
            passing_since = passing_since or started
            if now - passing_since >= delivery.probe_for:
                return
        elif passing_since or now - began >= delivery.probe_for:
            how = "stopped passing" if passing_since else "never passed"
            fix = "See the application's log. If it only starts slowly, raise probe_for."
            raise Failure(error("delivery-failed", f"The probe {how}.", fix, problem))
        time.sleep(min(_PERIOD_SECONDS, delivery.probe_for / 4))


def _run(
    delivery: Delivery, variables: Mapping[str, str], abandoned: Callable[[], bool]
) -> list[str] | None:
    """Run the probe once. Return the evidence if it fails."""
    deadline = time.monotonic() + max(delivery.probe_for, _MIN_RUN_SECONDS)
    with os.fdopen(create_memory_file("probe"), "w+b") as output:  # The disk may be full.
        try:
            process = subprocess.Popen(
                delivery.probe,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=os.environ | dict(variables),
                start_new_session=True,
            )
        except OSError as problem:
            return [f"{delivery.probe[0]}: {problem.strerror}"]
        while process.poll() is None and time.monotonic() < deadline and not abandoned():
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
        if process.returncode == 0:
            return None
        ending = f"exit status {process.returncode}"
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            ending = "it didn't end in time"
        output.seek(max(0, output.seek(0, os.SEEK_END) - 2000))
        return [*output.read().decode(errors="replace").splitlines()[-5:], ending]
