"""Prints a report in the terminal."""

from collections.abc import Iterable, Iterator

from rich.table import Column, Table
from rich.text import Text

from trt_agent.cli.output import print_findings, stdout
from trt_agent.printable import printable
from trt_agent.report import Accuracy, Attempt, Report, Tensor
from trt_agent.spec.durations import format_latency
from trt_agent.spec.shapes import Profile, format_shape, format_shapes
from trt_agent.spec.sizes import format_size

_STYLES = {
    "verified": "bold green",
    "unverified": "bold yellow",
    "passed": "green",
    "kept": "bold green",
    "skipped": "yellow",
    "failed": "bold red",
}
_LONGEST_SYMBOL = 24
_METHODS = {"cuda-graph": "CUDA graph replay", "enqueue": "plain enqueue", "cpu": "on the CPU"}


def print_report(report: Report) -> None:
    took = f" in {report.seconds:.1f} s" if report.seconds is not None else ""
    stdout.print(Text.assemble((report.status.capitalize(), _STYLES[report.status]), took))
    print_facts(_facts(report))
    print_candidates(report)
    if any(check.result != "skipped" for check in report.checks) or report.engine:
        stdout.print()
        table = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
        for check in report.checks:
            table.add_row(check.name, Text(check.result, _STYLES[check.result]), check.detail)
        stdout.print(table)
    print_findings(report.findings)


def print_facts(facts: Iterable[tuple[str, str]]) -> None:
    rows = list(facts)
    width = max((len(name) for name, _ in rows), default=0)
    for name, value in rows:
        stdout.print(Text.assemble((f"  {name:<{width}}  ", "dim"), value), soft_wrap=True)


def interface_facts(
    inputs: Iterable[Tensor], outputs: Iterable[Tensor], profiles: Iterable[Profile]
) -> Iterator[tuple[str, str]]:
    for role, tensors in (("input", inputs), ("output", outputs)):
        for tensor in tensors:
            # Some exporters name an axis by its whole formula.
            dims = ("?" if len(str(size)) > _LONGEST_SYMBOL else size for size in tensor.dims)
            yield role, f"{tensor.name}: {tensor.dtype}, {format_shape(dims)}"
    for number, profile in enumerate(profiles):
        yield f"profile {number}", " ".join(f"{name}={each}" for name, each in profile.items())


def _facts(report: Report) -> Iterator[tuple[str, str]]:
    if engine := report.engine:
        yield "engine", f"{engine.path or 'not kept'} ({format_size(engine.bytes)})"
    if platform := report.platform:
        where = f" on {platform.gpu} (SM {platform.sm})" if platform.gpu else ""
        precision = f", {report.precision}" if report.precision else ""
        yield "backend", f"{platform.backend} {platform.version}{where}{precision}"
    if report.inputs:
        yield "inputs", report.inputs
    if report.accuracy:
        yield from _agreement(report.accuracy)
    if (effective := report.workspace.effective_bytes) is not None:
        asked = report.workspace.requested_bytes
        origin = f"{format_size(asked)} asked for" if asked else "derived from the free memory"
        yield "workspace", f"{format_size(effective)} in effect; {origin}"
    if report.attempts or report.shapes:
        yield "peak memory", _memory(report)
    latency = report.latency
    if latency.p50_seconds and latency.p99_seconds and latency.method:
        times = (
            f"p50 {format_latency(latency.p50_seconds)}, p99 {format_latency(latency.p99_seconds)}"
        )
        yield (
            "latency",
            f"{times} at {format_shapes(latency.shapes or {})}, {_METHODS[latency.method]}",
        )
    varies = len({_precision(attempt) for attempt in report.attempts}) > 1
    has_retries = len(report.attempts) > max(1, sum(bool(each.outcome) for each in report.attempts))
    for number, attempt in enumerate(report.attempts if has_retries else (), 1):
        size, level = attempt.workspace.applied_bytes, attempt.optimization_level
        settings = [
            *([_precision(attempt)] if varies else []),
            *([f"workspace {format_size(size)}"] if size else []),
            *([f"level {level}"] if level is not None else []),
            *attempt.repairs,
        ]
        is_final = attempt.outcome or number == len(report.attempts)
        faults = [f.code for f in attempt.findings if f.severity == "error" or not is_final]
        yield f"attempt {number}", f"{', '.join(settings) or 'as asked'}: {(faults or ['good'])[0]}"


def print_candidates(report: Report) -> None:
    """Print the table of precisions, if the build tried several."""
    if len(candidates := [each for each in report.attempts if each.outcome]) < 2:
        return
    figures = (Column(name, justify="right") for name in ("Latency", "Memory", "Size", "Agreement"))
    table = Table(
        "Precision", *figures, "Result", box=None, header_style="dim", padding=(0, 0, 0, 2)
    )
    for each in candidates:
        table.add_row(
            _precision(each),
            format_latency(each.latency_seconds) if each.latency_seconds else "-",
            format_size(each.memory_bytes) if each.memory_bytes else "-",
            format_size(each.engine_bytes) if each.engine_bytes else "-",
            "-" if each.agreement is None else f"{each.agreement:.3f}",
            Text(each.outcome or "", _STYLES.get(each.outcome or "", "")),
        )
    stdout.print("", table)


def _precision(attempt: Attempt) -> str:
    share = attempt.int8_share
    return f"{attempt.precision}{'' if share is None else f' ({share:.0%})'}"


def _agreement(accuracy: Accuracy) -> Iterator[tuple[str, str]]:
    yield "task", accuracy.task + (" (inferred)" if accuracy.task_inferred else "")
    figure = "not measured" if accuracy.agreement is None else f"{accuracy.agreement:.3f}"
    samples = f"{accuracy.samples} sample{'s' * (accuracy.samples != 1)}"
    yield "agreement", f"{figure} on {samples}: {printable(accuracy.summary)}"
    if accuracy.against_active is not None:
        yield "with active", f"{accuracy.against_active:.3f} agreement with the active engine"


def _memory(report: Report) -> str:
    memory, budgets = report.memory, report.memory.budgets
    parts = []
    for name, peak, budget in (
        ("host", memory.host_peak_bytes, budgets and budgets.host_bytes),
        ("GPU", memory.gpu_peak_bytes, budgets and budgets.gpu_bytes),
    ):
        if peak is not None:
            limit = f" of {format_size(budget)}" if isinstance(budget, int) else ""
            parts.append(f"{name} {format_size(peak)}{limit}")
    if memory.run and memory.run.driver_peak_bytes:
        parts.append(f"the driver counted {format_size(memory.run.driver_peak_bytes)} at run time")
    return ", ".join(parts) or "not measured"
