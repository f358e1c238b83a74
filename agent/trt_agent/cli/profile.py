"""`profile`: shows the time, precision and device of each layer of an engine."""

from pathlib import Path
from typing import Annotated

import typer
from rich.table import Column, Table

from trt_agent.cli import flags
from trt_agent.cli.output import JsonFlag, print_findings, print_json, reporting_failures, stdout
from trt_agent.cli.report_file import ReportFile, ReportFlag
from trt_agent.cli.workplace import open_job
from trt_agent.diagnostics.profiling import describe_layers, time_layers
from trt_agent.report.layers import Layer, LayerProfile
from trt_agent.spec.shapes import format_shapes

_MAX_NODES = 4
_UNLIMITED_WIDTH = 10_000


def profile(
    engine: Annotated[Path, typer.Argument(metavar="ENGINE", show_default=False)],
    backend: flags.Backend = "auto",
    precision: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="What it was built for. Default: its layers' lowest."),
    ] = None,
    shapes: Annotated[
        list[str] | None,
        typer.Option("--shape", metavar="INPUT=SHAPE", help="Default: the opt shape. Repeatable."),
    ] = None,
    values: flags.Values = None,
    gpu_budget: flags.GpuBudget = None,
    host_budget: flags.HostBudget = None,
    settings: flags.Settings = None,
    top: Annotated[
        int, typer.Option(min=0, metavar="N", help="The rows of the table. 0 shows every layer.")
    ] = 30,
    report: ReportFlag = None,
    verbose: flags.Verbose = False,
    as_json: JsonFlag = False,
) -> None:
    """Show the time, precision and device of each layer of an engine."""
    with reporting_failures(as_json), ReportFile(report, engine) as page:
        chosen = flags.parse_backend(backend)
        spec = flags.make_spec(
            None,
            precision=precision,
            shapes=shapes,
            values=values,
            gpu_budget=gpu_budget,
            host_budget=host_budget,
            settings=settings,
        )
        with open_job(None, chosen, verbose) as job:
            times, platform = time_layers(engine.absolute(), spec, job)
    asked = spec.precision if "precision" in spec.model_fields_set else "auto"
    result = describe_layers(
        times, platform, None if asked == "auto" else asked, wants_dla=spec.dla_core is not None
    )
    result = result.model_copy(update={"findings": (*result.findings, *page.write(result))})
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        _print_table(result, top or len(result.layers))
        print_findings(result.findings)


def _print_table(result: LayerProfile, rows: int) -> None:
    stdout.print(
        f"{len(result.layers)} layers take {1000 * result.seconds:.4g} ms at "
        f"{format_shapes(result.shapes)} (medians of {result.runs} runs)\n",
        soft_wrap=True,
    )
    numbers = (Column(name, justify="right", no_wrap=True) for name in ("ms", "Share"))
    words = (Column(name, no_wrap=True) for name in ("Precision", "Device"))
    names = (Column(name, overflow="fold") for name in ("Layer", "ONNX nodes"))
    table = Table(*numbers, *words, *names, box=None, pad_edge=False)
    for layer in result.layers[:rows]:
        table.add_row(*_cells(layer))
    if rest := result.layers[rows:]:
        seconds, share = sum(x.seconds for x in rest), sum(x.share for x in rest)
        table.add_row(f"{1000 * seconds:.4f}", f"{share:.1%}", "", "", f"{len(rest)} more layers")
    if not stdout.is_terminal:  # a name that is folded can't be searched for
        stdout.width = _UNLIMITED_WIDTH
    stdout.print(table)
    if any(layer.fell_back for layer in result.layers[:rows]):
        stdout.print("\n* fell back from what was asked for")


def _cells(layer: Layer) -> tuple[str, ...]:
    more = len(layer.nodes) - _MAX_NODES
    return (
        f"{1000 * layer.seconds:.4f}",
        f"{layer.share:.1%}",
        (layer.precision or "-") + "*" * ("precision" in layer.fell_back),
        layer.device.upper() + "*" * ("dla" in layer.fell_back),
        layer.name,
        ", ".join(layer.nodes[:_MAX_NODES]) + f" and {more} more" * (more > 0),
    )
