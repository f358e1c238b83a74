"""Long runs. Their full forms run under `-m slow`."""

import hashlib
import os
import random
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import httpx
import pytest

from tests.daemon.daemon import sha256, until

slow = [pytest.mark.slow, pytest.mark.timeout(4 * 3600)]


def is_ending(daemon, path):
    build = daemon.get(path)
    return build["phase"] in ("store", "health") or build["finished_at"]


@pytest.mark.parametrize("kills", [4, pytest.param(200, marks=slow)])
def test_sigkill_at_any_moment_leaves_a_whole_engine(stocked, models, kills):
    chance = random.Random(5)
    stocked.configure(quota="1B", models={"net": {"stop_units": "camera"}}).start()
    changes, before = 0, stocked.plan.read_bytes()

    def churn(seed):
        """While a build runs a switch needs no worker, so there are many in a second."""
        choose = random.Random(seed).choice
        with suppress(httpx.TransportError):
            while True:
                stocked.upload(choose(models))
                stocked.http.post("/v1/models/net/builds", json={"force": True})
                for _ in range(5):
                    stocked.http.post(f"/v1/models/net/{choose(['rollback', 'promote'])}")

    for number in range(kills):
        thread = threading.Thread(target=churn, args=(chance.random(),))
        if number % 20 == 19:  # Aimed at the end of a build, where its engine is stored.
            stocked.upload(chance.choice(models))
            path = f"builds/{stocked.post('models/net/builds', force=True)['id']}"
            until(partial(is_ending, stocked, path))
        thread.start()
        time.sleep(chance.uniform(0, 0.5))
        stocked.kill()
        thread.join()
        found = stocked.plan.read_bytes()
        changes, before = changes + (found != before), found
        assert {path.name for path in stocked.plan.parent.iterdir()} == {"net.plan", "net.json"}

        restarted = time.time()
        model = stocked.start().model()
        assert sha256(found) in {engine["sha256"] for engine in model["engines"]}
        for build in stocked.get("models/net/builds")["builds"]:
            assert build["state"] != "running" or build["started_at"] > restarted

    # A build that was cut off waits for its back-off, and could stop the camera at any time.
    for build in stocked.get("models/net/builds")["builds"]:
        if build["state"] == "queued":
            stocked.http.delete(f"/v1/builds/{build['id']}")
    assert stocked.deploy(models[1])["state"] == "succeeded"
    assert sha256(stocked.plan.read_bytes()) == stocked.healthy()["active"]["sha256"]
    assert stocked.systemctl[-1:] in ([], ["start camera.service"])
    assert "damaged" not in stocked.log
    assert "Traceback" not in stocked.log
    assert "Warning" not in stocked.log
    print(f"{kills} kills; the active file had changed before {changes} of them")


@pytest.mark.parametrize("mebibytes", [96, pytest.param(1024, marks=slow)])
def test_an_upload_streams_to_the_disk(daemon, mebibytes):
    chunk, digest = os.urandom(1 << 20), hashlib.sha256()
    for _ in range(mebibytes):
        digest.update(chunk)
    before = daemon.start().kibibytes("VmRSS")
    blob = digest.hexdigest()
    daemon.http.put(
        f"/v1/blobs/{blob}", content=(chunk for _ in range(mebibytes))
    ).raise_for_status()
    added = (daemon.kibibytes("VmHWM") - before) / 1024
    print(f"{mebibytes} MiB added {added:.1f} MiB at the peak")
    assert added < 30
    assert (daemon.state / "blobs" / blob).stat().st_size == mebibytes << 20
    (daemon.state / "blobs" / blob).unlink()


@pytest.mark.parametrize("cycles", [pytest.param(1000, marks=slow)])
def test_health_cycles_leak_nothing(stocked, cycles):
    def descriptors():
        time.sleep(0.1)
        return len(list(Path(f"/proc/{stocked.process.pid}/fd").iterdir()))

    def use_after(checks):
        for _ in range(checks):
            assert stocked.post("models/net/check")["result"] == "passed"
        # The daemon has some other file open now and then, such as one of its telemetry.
        kept = min(descriptors() for _ in range(5))
        return stocked.kibibytes("VmRSS"), kept, set(stocked.state.rglob("*"))

    stocked.start().healthy()
    memory, *rest = use_after(1 + cycles // 50)
    memory_after, *rest_after = use_after(cycles)
    print(f"{cycles} cycles: {memory} KiB, then {memory_after} KiB; {rest[0]} descriptors")
    assert rest_after == rest
    # pathlib interns each scratch name, and CPython's table of them is resized once: 1.3 MiB.
    assert memory_after - memory < 2048


@pytest.mark.parametrize("examples", [pytest.param(100, marks=slow)])
def test_schemathesis_finds_no_server_error(stocked, models, examples):
    stocked.start()
    (stocked.folder / "schemathesis.toml").write_text(
        'headers = { Authorization = "Bearer ${TOKEN}" }\n'
        '[[operations]]\ninclude-path-regex = "/models/.name./"\n'
        'parameters = { name = "net" }\n'
    )
    options = f"--checks not_a_server_error --seed 1 --max-examples {examples} --no-color"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{stocked.url}/openapi.json"]
    done = subprocess.run(
        [*command, *options.split(), "--phases", "coverage,fuzzing", "--request-timeout", "120"],
        cwd=stocked.folder,
        env=os.environ | {"TOKEN": stocked.token},
        capture_output=True,
        text=True,
    )
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    assert "Test cases" in done.stdout
    assert "Traceback" not in stocked.log
