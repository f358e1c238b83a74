"""The client and a real daemon, on ONNX Runtime."""

import json
import os
import socket
import stat
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace

import pytest

from tests.daemon.daemon import codes, until
from trt_agent.cli.following import report_build
from trt_agent_client import Model

GUARDED = {"net": {"rollback_if": {"error_rate": "2%", "min_calls": 20}}}


def send(daemon, data):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.sendto(data, str(daemon.state / "traffic/socket"))


def test_an_engine_that_fails_in_the_application_is_rolled_back_with_no_restart(stocked):
    def load(plan, manifest):
        return manifest["id"]

    def call():
        with suppress(ValueError), model.use() as engine:
            if engine == stocked.new:
                raise ValueError("no boxes")
            return True

    # The client starts with no daemon, and the daemon's socket is made again while it runs.
    with Model("net", load, state_dir=stocked.state, pass_manifest=True) as model:
        assert model.engine_id == stocked.new
        stocked.configure(models=GUARDED).start()
        until(lambda: any([call() for _ in range(10)]))  # noqa: C419
        assert model.engine_id == stocked.old
        until(lambda: stocked.metric("application_calls_total", engine=stocked.old))
        assert stocked.metric("application_engine_loaded", engine=stocked.old) == 1
        status = stocked.cli("status").stdout

    assert f"Engine {stocked.old} is loaded in 1 process" in status
    assert "It failed in the application and was rolled back" in status
    assert "ValueError: no boxes" in stocked.get("models/net/history")["events"][0]["reason"]
    assert stocked.metric("rollbacks_total", reason="traffic") == 1
    errors = stocked.metric("application_errors_total", engine=stocked.new)
    assert errors == stocked.metric("application_latency_seconds_count", engine=stocked.new) >= 20


def test_a_deploy_that_is_undone_before_its_last_poll_says_so(stocked, capsys):
    stocked.configure(models=GUARDED).start()
    build = stocked.get(f"builds/{stocked.new}")
    message = {"model": "net", "engine": stocked.new, "state": "failed", "error": "no boxes"}
    send(stocked, json.dumps(message).encode())
    stocked.once(lambda model: model["active"]["id"] == stocked.old)
    client = SimpleNamespace(find=lambda *_: stocked.model())

    report_build(client, build, wait=False, as_json=False)

    shown = " ".join("".join(capsys.readouterr()).split())
    assert f"Engine {stocked.new} was live for a while. Now {stocked.old} is active." in shown
    assert "failed to load it (no boxes)" in shown


@pytest.mark.slow
def test_an_application_that_dies_in_its_load_gets_the_old_engine_back(stocked):
    script = (
        "import os, sys; from trt_agent_client import Model\n"
        "load = lambda plan, manifest: manifest['id'] != sys.argv[2] or os.kill(os.getpid(), 9)\n"
        "Model('net', load, state_dir=sys.argv[1], pass_manifest=True)"
    )
    stocked.configure(models=GUARDED).start()
    command = [sys.executable, "-c", script, stocked.state, stocked.new]
    assert [subprocess.run(command).returncode for _ in range(3)] == [-9] * 3
    stocked.once(lambda model: model["active"]["id"] == stocked.old)
    assert subprocess.run(command).returncode == 0
    assert "crash loop" in stocked.get("models/net/history")["events"][0]["reason"]


def test_the_socket_is_the_groups_alone_outlasts_junk_and_is_repaired(stocked):
    group = 9410 if os.geteuid() == 0 else os.getegid()
    folder = stocked.configure(application_group=group).start().state / "traffic"
    inode = folder.stat().st_ino
    modes = [(p.stat().st_gid, stat.S_IMODE(p.stat().st_mode)) for p in (folder, folder / "socket")]
    assert modes == [(group, 0o750), (group, 0o660)]

    for junk in (b"", b"\xff", b"[" * 60_000, b"x" * 100_000, b"GET /v1/models HTTP/1.1\r\n"):
        send(stocked, junk)
    until(lambda: stocked.metric("application_dropped_messages_total") == 5)

    (folder / "socket").unlink()
    stocked.plan.with_suffix(".json").unlink()
    until(lambda: (folder / "socket").exists() and stocked.plan.with_suffix(".json").exists())
    send(stocked, b'{"model": "net", "engine": "%s", "calls": 7}' % stocked.new.encode())
    until(lambda: stocked.metric("application_calls_total") == 7)

    stocked.reload(application_group="no-such-group")
    until(lambda: "traffic-unavailable" in codes(stocked.get("device")))
    assert stocked.stop() == 0
    assert stocked.start().model()["traffic"][stocked.new]["latest"]["calls"] == 7
    assert folder.stat().st_ino == inode


def test_a_promotion_that_no_longer_fits_is_warned_of_with_the_numbers(stocked, models):
    meminfo = stocked.folder / "root/proc/meminfo"
    meminfo.parent.mkdir(parents=True)
    meminfo.write_text("MemTotal: 4 kB\nMemAvailable: 4 kB\n")
    stocked.configure(device_root="root").start()
    size, fit = stocked.model()["active"]["memory_bytes"], stocked.get("models")["fit"]
    assert (fit["models"], fit["total_bytes"], fit["fits"]) == ({"net": size}, 4096, True)

    (stocked.folder / "second.onnx").write_bytes(models[1])
    deployed = " ".join(stocked.cli("deploy", stocked.folder / "second.onnx").stdout.split())

    assert "is now active" in deployed
    assert f"need {2 * size / 1024:.4g} KiB to run together. The board has 4 KiB" in deployed
    assert "of the board's 4 KiB, which doesn't fit." in stocked.cli("status").stdout
    assert "engines-do-not-fit" not in codes(stocked.model())
    stocked.http.delete("/v1/models/net").raise_for_status()
    stocked.once(lambda model: "engines-do-not-fit" not in codes(model), "second")
