"""A real Prometheus, with the shipped rules, scrapes a real daemon.

The daemon builds with the double of TensorRT, and reads an AGX Orin's sensors from a fixture tree.
"""

import re
import time
from contextlib import closing

import pytest

from tests.daemon.daemon import Daemon, save_model, sha256, until
from tests.device.trees import make_tree
from tests.monitoring.servers import Prometheus
from tests.monitoring.shipped import needs_prometheus, promtool, queries
from trt_agent_client import Model

pytestmark = needs_prometheus


@pytest.fixture
def daemon(tmp_path, classic):
    classic()
    root = make_tree("agx-orin", tmp_path / "root")
    with closing(Daemon(tmp_path).configure(backend="tensorrt", device_root=str(root))) as daemon:
        yield daemon.start()
        print(daemon.log)


@pytest.fixture
def prometheus(tmp_path, daemon):
    targets = [{"targets": [f"127.0.0.1:{daemon.port}"], "labels": {"instance": "orin"}}]
    with closing(Prometheus(tmp_path / "prometheus", targets)) as prometheus:
        yield prometheus


def unanswered(prometheus, targets):
    """Those with no data, or without a label that their legend shows."""

    def answered(target):
        found = prometheus.series(target["expr"].replace("$instance", "orin"))
        shown = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
        return found and all(shown <= labels.keys() for labels in found)

    return [target for target in targets if not answered(target)]


def test_a_model_is_seen_from_its_build_to_its_fault_and_its_removal(tmp_path, daemon, prometheus):
    onnx = save_model(tmp_path / "net.onnx").read_bytes()
    assert daemon.deploy(onnx, workspace="64MiB")["state"] == "succeeded"
    # A rate needs a check between two scrapes.
    until(lambda: prometheus.series("trt_agent_health_latency_seconds_count > 0"))
    assert daemon.post("models/net/check")["result"] == "passed"
    until(lambda: prometheus.series("rate(trt_agent_health_latency_seconds_count[1h]) > 0"))

    with Model("net", load=len, state_dir=daemon.state) as model:
        while not prometheus.series("rate(trt_agent_application_calls_total[1h]) > 0"):
            with model.use():
                time.sleep(0.1)

    assert promtool("check", "metrics", input=daemon.http.get("/metrics").text) == ""
    assert prometheus.firing() == set()
    of_trouble = [t for t in queries() if re.search("ALERTS|findings_total", t["expr"])]
    # tests/release/test_fleet.py has the releases and the polls.
    usual = [
        t for t in queries() if t not in of_trouble and not re.search("_release_|_pull_", t["expr"])
    ]
    assert unanswered(prometheus, usual) == []

    # With its ONNX whole, the daemon would mend the engine before anyone was told.
    (daemon.state / "blobs" / sha256(onnx)).unlink()
    daemon.plan.write_bytes(b"damaged")
    expected = {
        (alert, "orin", "net") for alert in ("TrtAgentModelUnhealthy", "TrtAgentBuildFailed")
    }
    until(lambda: prometheus.firing() == expected)
    assert unanswered(prometheus, of_trouble) == []

    daemon.http.delete("/v1/models/net").raise_for_status()
    until(lambda: prometheus.series('{model="net"}') == [])
    assert prometheus.series('up{job="trt-agent"} == 1')
