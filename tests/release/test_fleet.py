"""Boards follow channels in a real registry, and a real Prometheus hears of it by remote write."""

import re
import time
from contextlib import ExitStack, closing

import pytest

from tests.daemon.daemon import codes, sha256, until
from tests.monitoring.servers import Agent, Prometheus
from tests.monitoring.shipped import alerts, needs_prometheus, queries
from tests.release.packages import package_in
from tests.release.site import needs_registry

pytestmark = [needs_registry, needs_prometheus]


@pytest.mark.parametrize(
    ("canaries", "others", "every"),
    [(1, 1, None), pytest.param(4, 16, "90s", marks=[pytest.mark.slow, pytest.mark.timeout(7200)])],
)
def test_a_canary_a_stable_release_a_bad_one_and_the_way_back(
    canaries, others, every, boards, registry, exports, key, tmp_path
):
    """With `every`, the boards poll by themselves. Without it they are asked to, which is cheap."""
    patience = 1500 if every else 120
    fleet = {"canary": [], "stable": []}
    for number, tag in enumerate(["canary"] * canaries + ["stable"] * others):
        pull = registry.pull(f"shop/net:{tag}", every=every or "1h")
        fleet[tag].append(boards(f"orin-{number}", models={"net": {"pull": pull}}))
    everyone = [*fleet["canary"], *fleet["stable"]]

    def release(file, tag):
        """Publish, and return the build that it caused on each board of the channel."""
        before = [len(board.builds()) for board in fleet[tag]]
        registry.publish(f"shop/net:{tag}", key, file)
        for board in () if every else fleet[tag]:
            board.pull()
        for board, count in zip(fleet[tag], before, strict=True):
            until(lambda board=board, count=count: len(board.builds()) > count, patience)
        return [board.finished(board.builds()[0], patience) for board in fleet[tag]]

    def shows(expression, label, expected):
        until(lambda: prometheus.values(expression, label) == expected, patience)

    def fleet_runs(**labels):
        shows("count by (label) (trt_agent_release_info)", "label", labels)

    with ExitStack() as stack:
        prometheus = stack.enter_context(closing(Prometheus(tmp_path / "prometheus")))
        for board in everyone:
            agent = Agent(board.start(), prometheus, interval="15s" if every else "1s")
            stack.enter_context(closing(agent))

        assert all(build["promoted"] for build in release(exports.v1, "stable"))
        assert all(build["promoted"] for build in release(exports.v2, "canary"))
        fleet_runs(v1=others, v2=canaries)
        assert all(build["promoted"] for build in release(exports.v2, "stable"))
        fleet_runs(v2=len(everyone))

        for build in release(exports.bad, "stable"):
            assert (build["state"], codes(build)[0]) == ("failed", "accuracy-loss")
        behind = "count by (model) (trt_agent_release_up_to_date == 0)"
        shows(behind, "model", {"net": others})
        failing = 'count by (model) (ALERTS{alertname="TrtAgentBuildFailed"})'
        shows(failing, "model", {"net": others})
        assert {sha256(board.plan.read_bytes()) for board in everyone} == {
            package_in(exports.v2).engine
        }
        assert fleet["stable"][0].pull()["build"] is None

        for build in release(exports.v1, "stable"):
            assert (build["action"], build["promoted"]) == ("reused", True)
        fleet_runs(v1=others, v2=canaries)
        shows(behind, "model", {})

        registry.close()
        for board in () if every else everyone:
            assert codes(board.pull()) == ["registry-unreachable"]
        failures = "count by (code) (trt_agent_pull_failure_info)"
        shows(failures, "code", {"registry-unreachable": len(everyone)})
        waiting = 'count by (model) (ALERTS{alertname="TrtAgentPullFailing"})'
        shows(waiting, "model", {"net": len(everyone)})
        fleet_runs(v1=others, v2=canaries)
        for target in (each for each in queries() if re.search("_release_|_pull_", each["expr"])):
            assert prometheus.series(target["expr"].replace("$instance", "orin-0"))

        # Ask as if ten minutes had passed with nothing pushed.
        silent = alerts()["TrtAgentSilent"]["expr"]
        assert prometheus.series(silent) == []
        later = prometheus.series(silent, time=time.time() + 600)
        assert {each["instance"] for each in later} == {board.folder.name for board in everyone}
        (down,) = (each["expr"] for each in queries() if "present_over_time" in each["expr"])
        down = down.replace("$instance", ".+")
        assert prometheus.series(f"{down} == 0")
        assert prometheus.series(f"{down} == {len(everyone)}", time=time.time() + 600)

    for board in everyone:
        assert {build["action"] for build in board.builds()} <= {"imported", "reused"}
        assert not board.metric("build_duration_seconds_count")
        assert board.model()["ready"]
    assert len(fleet["stable"][0].builds()) == 4
    # The bad release and the way back brought nothing that a board already had.
    assert len(registry.downloads(package_in(exports.v1).engine)) == others
