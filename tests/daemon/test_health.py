"""An engine that goes bad, a machine that does, and an upgrade."""

import numpy as np
import pytest

from tests.daemon.daemon import codes, save_model, sha256, until
from trt_agent.daemon.platform_monitor import PlatformMonitor
from trt_agent.pipeline import Job
from trt_agent.report import Platform


def corrupt(path):
    with path.open("r+b") as file:
        file.seek(100)
        file.write(b"rot")


def make_wrong(daemon, engine, data):
    """A file that has the hash on record, and computes something else."""
    daemon.engine_file(engine).write_bytes(data)

    def change(record):
        for holder in (record, record["report"]["engine"]):
            holder.update(sha256=sha256(data), bytes=len(data))

    daemon.rewrite_record(engine, change)


def make_stale(daemon, engine):
    def change(record):
        for holder in (record, record["report"]):
            holder["platform"]["version"] = "1.0.0"

    daemon.rewrite_record(engine, change)


def test_a_corrupt_engine_is_rolled_back_and_the_last_one_rebuilt(stocked):
    stocked.start().healthy()
    good = stocked.plan.read_bytes()
    stocked.plan.unlink()
    until(stocked.plan.exists)
    assert stocked.plan.read_bytes() == good

    corrupt(stocked.plan)
    assert stocked.post("models/net/check")["result"] == "failed"
    model = stocked.once(lambda model: model["active"]["id"] == stocked.old)
    assert (model["state"], model["held"], model["previous"]) == ("healthy", True, None)
    assert sha256(stocked.plan.read_bytes()) == model["active"]["sha256"]
    assert stocked.metric("rollbacks_total", reason="health") == 1

    stocked.plan.write_bytes(b"")
    rebuilt = stocked.once(lambda model: model["active"]["id"] != stocked.old)
    assert rebuilt["active"]["onnx_sha256"] == model["active"]["onnx_sha256"]
    assert (rebuilt["state"], rebuilt["held"], rebuilt["previous"]) == ("healthy", True, None)


def test_an_engine_is_restored_after_its_folder_of_samples_was_emptied(daemon):
    (samples := daemon.folder / "samples").mkdir()
    np.save(samples / "one.npy", np.linspace(-1, 1, 32, dtype=np.float32)[None])
    entry = {"onnx": str(save_model(daemon.folder / "net.onnx")), "samples": [str(samples)]}
    first = daemon.configure(models={"net": entry}).start().healthy()["active"]["id"]
    (samples / "one.npy").unlink()
    corrupt(daemon.plan)
    restored = daemon.once(lambda model: model["active"]["id"] != first, seconds=60)
    assert (restored["state"], sha256(daemon.plan.read_bytes())) == (
        "healthy",
        restored["active"]["sha256"],
    )


def test_wrong_output_is_rolled_back(stocked):
    make_wrong(stocked, stocked.new, stocked.engine_file(stocked.old).read_bytes())
    model = stocked.start().once(lambda model: model["active"]["id"] == stocked.old)
    assert model["findings"][0]["evidence"][0].startswith("accuracy-loss")


def test_if_both_engines_fail_the_device_is_blamed(stocked):
    old, new = (stocked.engine_file(engine).read_bytes() for engine in (stocked.old, stocked.new))
    make_wrong(stocked, stocked.old, new)
    make_wrong(stocked, stocked.new, old)
    stocked.start().once(lambda model: "device-fault" in codes(model))
    assert stocked.post("models/net/check")["result"] == "failed"
    assert stocked.http.post("/v1/models/net/rollback").status_code == 409
    assert stocked.pointers() == (stocked.new, stocked.old)
    assert stocked.http.get("/readyz").status_code == 503
    assert stocked.cli("status").returncode == 1


def test_short_memory_skips_the_check_until_the_model_is_unknown(stocked):
    stocked.start().healthy()
    stocked.reload(reserve="100TiB", health={"interval": "200ms", "unknown_after": "1s"})
    model = stocked.once(lambda model: model["state"] == "unknown" and "memory-low" in codes(model))
    assert model["ready"]
    assert stocked.metric("health_checks_total", result="skipped") > 0
    assert stocked.pointers() == (stocked.new, stocked.old)


@pytest.mark.slow
def test_damaged_references_are_made_again_and_condemn_nothing(stocked):
    records = []
    stocked.rewrite_record(stocked.new, records.append)
    for blob in records[0]["references"].values():
        (stocked.state / "blobs" / blob).write_bytes(b"rot")
    assert stocked.start().healthy()["active"]["id"] == stocked.new
    assert len(list(stocked.state.glob("damaged/blobs-*"))) == len(records[0]["references"]) > 0


def test_a_stale_engine_is_rebuilt_even_if_the_newest_spec_is_broken(stocked):
    stocked.start().upload(b"not a model")
    source = stocked.model()["active"]["onnx_sha256"]
    stocked.stop()
    make_stale(stocked, stocked.new)
    stocked.start()
    until(lambda: stocked.http.get("/readyz").is_success)
    active = stocked.model()["active"]
    assert active["id"] != stocked.new
    assert active["onnx_sha256"] == source


def test_a_pinned_version_keeps_its_readers_file(stocked):
    make_stale(stocked, stocked.new)
    before = stocked.plan.read_bytes()
    stocked.configure(models={"net": {"tensorrt_version": "1.0"}}).start()
    build = stocked.finished(stocked.post("models/net/builds", force=True))
    assert (build["state"], codes(build)) == ("failed", ["engine-version-mismatch"])
    assert (
        codes(stocked.http.post("/v1/models/net/rollback").json())[0] == "engine-version-mismatch"
    )
    assert stocked.once(lambda model: model["ready"])["state"] == "unknown"
    assert stocked.plan.read_bytes() == before


def test_the_platform_is_known_before_the_first_model_comes(daemon):
    daemon.configure().start()
    assert until(lambda: daemon.get("device")["platform"])["backend"] == "onnxruntime"


def test_an_upgrade_under_a_running_daemon_is_noticed(tmp_path, monkeypatch):
    library = tmp_path / "libnvinfer.so"

    def identify(job):
        return Platform(
            backend="tensorrt", version=library.read_text(), gpu="Orin", libraries=(str(library),)
        )

    monkeypatch.setattr("trt_agent.pipeline.identify", identify)
    library.write_text("10.3.0.30")
    monitor, job = PlatformMonitor(), Job(folder=tmp_path)
    monitor.identify(job)
    assert not monitor.is_outdated()
    library.write_text("10.16.2.10")
    assert monitor.is_outdated()
    assert monitor.identify(job).version == "10.16.2.10"
