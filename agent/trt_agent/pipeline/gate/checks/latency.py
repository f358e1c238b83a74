"""Checks that the new engine is not much slower than the active one."""

from trt_agent.findings import (
    error,
    warning,
)
from trt_agent.pipeline.gate.checks.result import CheckResult, passed_or_failed, skipped
from trt_agent.pipeline.gate.observations import Observations
from trt_agent.report import (
    Latency,
    Report,
)
from trt_agent.spec.durations import format_latency

_NOTABLE_SLOWDOWN = 1.2
_NOTABLE_SECONDS = 2e-4  # less than this is the noise of a busy machine


def check_latency(seen: Observations) -> CheckResult:
    limit = None if seen.is_health_check else seen.context.spec.max_slowdown
    return compare_latency(seen.latency, seen.context.active, limit)


def compare_latency(new: Latency | None, active: Report | None, limit: float | None) -> CheckResult:
    if not new or not new.p50_seconds:
        return skipped("latency", "the engine was not timed")
    now = new.p50_seconds
    detail = format_latency(now)
    if not active or not (before := active.latency.p50_seconds):
        return passed_or_failed("latency", detail)
    if active.latency.shapes != new.shapes:
        return skipped("latency", f"{detail}; the active engine was timed at other shapes")
    ratio = now / before
    detail += f", {ratio:.2f} times the active engine's"
    message = (
        f"One inference takes {format_latency(now)}, {ratio:.2f} times {format_latency(before)}."
    )
    fix = "Check the power mode and the load, and that the workspace and budgets are no smaller."
    if limit and ratio > limit:
        message += f" max_slowdown is {limit:g}."
        return passed_or_failed("latency", detail, error("latency-regression", message, fix))
    if ratio > _NOTABLE_SLOWDOWN and now - before > _NOTABLE_SECONDS:
        return passed_or_failed("latency", detail, warning("latency-regression", message, fix))
    return passed_or_failed("latency", detail)
