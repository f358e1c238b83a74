import json
import re
from itertools import combinations

import pytest

from tests.monitoring.shipped import (
    GRAFANA,
    METRICS,
    PROMETHEUS,
    ROOT,
    alerts,
    dashboards,
    load,
    needs_prometheus,
    promtool,
)


@needs_prometheus
def test_promtool_accepts_the_config_and_passes_the_cases():
    assert f"{len(alerts())} rules found" in promtool(
        "check", "config", PROMETHEUS / "prometheus.yml"
    )
    assert "SUCCESS" in promtool("check", "config", "--agent", PROMETHEUS / "agent.yml")
    assert "SUCCESS" in promtool("test", "rules", PROMETHEUS / "trt-agent.test.yml")


def test_each_alert_has_a_case_that_fires_and_one_that_does_not():
    groups = load(PROMETHEUS / "trt-agent.test.yml")["tests"]
    cases = {(c["alertname"], bool(c["exp_alerts"])) for g in groups for c in g["alert_rule_test"]}
    assert cases == {(name, fires) for name in alerts() for fires in (True, False)}


def test_each_alert_points_to_its_own_entry_in_the_runbook():
    assert re.findall(r"^## (\w+)$", (ROOT / "docs/runbook.md").read_text(), re.M) == list(alerts())
    for name, rule in alerts().items():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"


def test_the_alerts_read_metrics_that_the_daemon_has():
    read = re.findall(r"trt_agent_(\w+)", " ".join(rule["expr"] for rule in alerts().values()))
    assert read
    assert set(read) <= METRICS


@pytest.mark.parametrize("dashboard", dashboards(), ids=lambda dashboard: dashboard["uid"])
def test_a_dashboard_is_core_panels_that_do_not_overlap(dashboard):
    panels = dashboard["panels"]
    assert {p["type"] for p in panels} <= {"row", "stat", "table", "timeseries", "state-timeline"}
    assert len({panel["id"] for panel in panels}) == len(panels)
    for one, other in combinations(map(_cells, panels), 2):
        assert not one & other
    assert max(x for panel in panels for x, _ in _cells(panel)) == 23


@pytest.mark.parametrize("dashboard", dashboards(), ids=lambda dashboard: dashboard["uid"])
def test_a_dashboard_follows_its_variables_and_links_to_what_exists(dashboard):
    assert [each["name"] for each in dashboard["templating"]["list"]] == ["datasource", "instance"]
    for panel in (panel for panel in dashboard["panels"] if panel["type"] != "row"):
        assert panel["datasource"]["uid"] == "${datasource}"
        assert all("$instance" in target["expr"] for target in panel["targets"])
    linked = set(re.findall(r"/d/([\w-]+)", json.dumps(dashboard)))
    assert linked | {dashboard["uid"]} == {each["uid"] for each in dashboards()}


def test_grafana_is_told_the_real_scrape_interval_and_the_documented_folder():
    (source,) = load(GRAFANA / "provisioning/datasources/trt-agent.yml")["datasources"]
    (provider,) = load(GRAFANA / "provisioning/dashboards/trt-agent.yml")["providers"]
    interval = load(PROMETHEUS / "prometheus.yml")["global"]["scrape_interval"]
    assert source["jsonData"]["timeInterval"] == interval
    assert provider["options"]["path"] in (ROOT / "docs/monitoring.md").read_text()


def _cells(panel):
    x, y, width, height = (panel["gridPos"][key] for key in "xywh")
    return {(x + across, y + down) for across in range(width) for down in range(height)}
