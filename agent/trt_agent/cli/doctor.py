"""`doctor` and `selftest`: whether this machine can build and run engines, and how well."""

import grp
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from trt_agent import __version__, pipeline
from trt_agent.cli import flags
from trt_agent.cli.output import JsonFlag, print_findings, print_json, reporting_failures, stdout
from trt_agent.cli.summary import print_candidates, print_facts
from trt_agent.cli.workplace import check_target, not_writable, open_job
from trt_agent.device import Board, Snapshot, check_gpu_access, check_release, read_board, read_once
from trt_agent.device.container import Container, check_container, read_container
from trt_agent.device.cpus import read_cpu_cores
from trt_agent.device.memory import ROOT
from trt_agent.findings import Exit, Failure, Finding, Frozen, error, exit_code, info, ordered
from trt_agent.pipeline.selftest import (
    Capacity,
    SelftestResult,
    check_reference,
    measure_capacity,
    run_trials,
    trial_build,
)
from trt_agent.report import Platform, Report
from trt_agent.spec.sizes import BadSize, GiB, format_size, parse_size
from trt_agent.spec.validation import cause_and_fix
from trt_agent.store.atomic import write_file

_LARGEST_BALLAST = 4 * GiB


class DoctorReport(Frozen):
    version: str = __version__
    python: str = platform.python_version()
    board: Board
    container: Container | None
    readings: Snapshot
    groups: tuple[str, ...]
    platform: Platform | None
    trial: Report
    findings: tuple[Finding, ...]


class SelftestReport(DoctorReport):
    trials: tuple[SelftestResult, ...] = ()
    capacity: tuple[Capacity, ...] = ()


def doctor(
    backend: flags.Backend = "auto", verbose: flags.Verbose = False, as_json: JsonFlag = False
) -> None:
    """Check this machine, ending with a tiny build and run."""
    with reporting_failures(as_json), open_job(None, flags.parse_backend(backend), verbose) as job:
        checked = _check_machine(job)
    if as_json:
        print_json(checked.model_dump(mode="json"))
    else:
        print_facts(_facts(checked))
        print_findings(checked.findings)
    raise typer.Exit(exit_code(checked.findings))


def selftest(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="Where to write the report.")
    ] = Path("trt-agent-selftest.json"),
    max_size: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="The largest weights to try. Default: up to 4GiB."),
    ] = None,
    backend: flags.Backend = "auto",
    verbose: flags.Verbose = False,
    as_json: JsonFlag = False,
) -> None:
    """Run the GPU checks on this board, and write one report to attach to a bug."""
    with reporting_failures(as_json):
        limit, target = _size(max_size), check_target(output)
        with open_job(target, flags.parse_backend(backend), verbose) as job:
            checked = SelftestReport(**dict(_check_machine(job)))
            if (
                checked.platform
                and checked.platform.gpu
                and exit_code(checked.trial.findings) != Exit.MACHINE
            ):
                trials = tuple(run_trials(job))
                capacity = tuple(measure_capacity(job, checked.platform.backend, limit))
                checked = checked.model_copy(update={"trials": trials, "capacity": capacity})
        try:
            write_file(target, checked.model_dump_json(indent=2).encode())
        except OSError as problem:
            raise not_writable(target, str(problem.strerror)) from None
    if as_json:
        print_json(checked.model_dump(mode="json"))
    else:
        _print_selftest(checked, output)
    failed = not all(trial.passed for trial in checked.trials)
    raise typer.Exit(exit_code(checked.findings) or (Exit.FAILED if failed else Exit.DONE))


def _size(text: str | None) -> int:
    try:
        return parse_size(text) if text else _LARGEST_BALLAST
    except BadSize as problem:
        message, fix = cause_and_fix(problem)
        raise Failure(error("bad-size", f"--max-size: {message}", fix)) from None


def _check_machine(job: pipeline.Job) -> DoctorReport:
    board, readings, trial = read_board(), read_once(ROOT), trial_build(job)
    # The modes of device nodes can explain a failure. Only the trial shows that there is one.
    access = check_gpu_access(ROOT) if trial.status == "failed" else ()
    findings = [*access, *trial.findings, *check_reference(job, trial), *check_release(board)]
    if container := read_container(ROOT):
        has_gpu = trial.status != "failed" and trial.platform and trial.platform.gpu
        needs_gpu = job.backend != "onnxruntime" and not has_gpu
        findings[:0] = check_container(container, needs_gpu=needs_gpu)
    if board.is_jetson and readings.memory and not readings.memory.swap_total_bytes:
        fix = "Add a swap file on an SSD, which lets idle pages make way for a build."
        findings.append(info("memory-low", "This board has no swap.", fix))
    return DoctorReport(
        board=board,
        container=container,
        readings=readings,
        groups=tuple(_groups()),
        platform=trial.platform,
        trial=trial,
        findings=ordered(findings),
    )


def _groups() -> Iterator[str]:
    for number in sorted({os.getegid(), *os.getgroups()}):
        with suppress(KeyError):
            yield grp.getgrgid(number).gr_name


def _facts(checked: DoctorReport) -> Iterator[tuple[str, str]]:
    board, found, memory = checked.board, checked.platform, checked.readings.memory
    yield "trt-agent", f"{checked.version}, on Python {checked.python}"
    yield "board", (board.model or "unknown") + ("" if board.is_jetson else " (not a Jetson)")
    if board.l4t:
        yield "L4T", f"{board.l4t} (JetPack {board.jetpack or 'unknown'})"
    if container := checked.container:
        releases = {"the image is for": container.image_l4t, "the host has": container.host_l4t}
        known = [f"{whose} L4T {l4t}" for whose, l4t in releases.items() if l4t]
        yield "container", "; ".join([container.engine, *known])
    if checked.readings.power_mode:
        yield "power mode", checked.readings.power_mode
    if (cores := read_cpu_cores()).offline:
        yield "CPU cores", f"{len(cores.online)} of {len(cores.present)} online"
    if memory:
        total, free = format_size(memory.total_bytes), format_size(memory.available_bytes)
        cma = f"; CMA {format_size(memory.cma_total_bytes)}" if memory.cma_total_bytes else ""
        yield "memory", f"{free} available of {total}{cma}"
        if cgroup := memory.cgroup:
            left, limit = format_size(cgroup.available_bytes), format_size(cgroup.limit_bytes)
            yield "memory limit", f"{left} left of {limit}"
        yield "swap", format_size(memory.swap_total_bytes) if memory.swap_total_bytes else "none"
    yield "groups", ", ".join(checked.groups)
    yield "backend", f"{found.backend} {found.version}" if found else "none"
    if found:
        yield "GPU", f"{found.gpu}, SM {found.sm}, CUDA {found.cuda}" if found.gpu else "none"
        yield from (("loaded", path) for path in found.libraries)
    has_failed = checked.trial.status == "failed"
    yield "reference", checked.trial.reference or ("not reached" if has_failed else "none")
    yield "trial build", f"{checked.trial.status} in {checked.trial.seconds:.1f} s"


def _print_selftest(checked: SelftestReport, output: Path) -> None:
    print_facts(_facts(checked))
    stdout.print()
    for trial in checked.trials:
        result = ("passed", "green") if trial.passed else ("failed", "bold red")
        notes = ", ".join(dict.fromkeys(found.code for found in trial.report.findings))
        stdout.print(
            Text.assemble("  ", result, f"  {trial.name}", (notes and f" ({notes})", "dim"))
        )
    for each in checked.capacity:
        built, loaded = (
            format_size(n) if n else "nothing" for n in (each.build_bytes, each.load_bytes)
        )
        end = f"then {each.stopped_by[0].code}" if each.stopped_by else "the most that was tried"
        whose = "our" if each.allocator == "ours" else "the default"
        stdout.print(f"  With {whose} allocator: built {built}, loaded {loaded}; {end}")
    for trial in checked.trials:
        print_candidates(trial.report)
    print_findings(checked.findings)
    stdout.print(f"\nThe whole report is in {output}.")
