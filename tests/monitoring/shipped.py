"""The files under configs/, as data."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from trt_agent.daemon.metrics import GAUGES
from trt_agent.daemon.model_metrics import EventMetrics
from trt_agent.daemon.traffic.metrics import traffic_metrics

_EVENTS = EventMetrics()
METRICS = {
    *GAUGES,
    "overcurrent_events_total",
    *(family.name.removeprefix("trt_agent_") for family in _EVENTS.by_model),
    *(
        family.name.removeprefix("trt_agent_") + "_total" * (family.type == "counter")
        for family in (*_EVENTS.registry.collect(), *traffic_metrics(()))
    ),
}
ROOT = Path(__file__).parents[2]
PROMETHEUS = ROOT / "configs/prometheus"
GRAFANA = ROOT / "configs/grafana"

needs_prometheus = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")),
    reason="needs prometheus and promtool: apt-get install prometheus",
)


def load(path):
    return yaml.safe_load(path.read_text())


def alerts():
    groups = load(PROMETHEUS / "trt-agent.rules.yml")["groups"]
    return {rule["alert"]: rule for group in groups for rule in group["rules"]}


def dashboards():
    return [json.loads(path.read_text()) for path in sorted(GRAFANA.glob("dashboards/*.json"))]


def queries():
    panels = (panel for dashboard in dashboards() for panel in dashboard["panels"])
    return [target for panel in panels for target in panel.get("targets", ())]


def promtool(*arguments, **options):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr
