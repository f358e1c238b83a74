"""`bisect`: cuts a model whose build fails down to a bug report."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from trt_agent.cli import flags
from trt_agent.cli.output import (
    JsonFlag,
    print_findings,
    print_json,
    reporting_failures,
    stderr,
    stdout,
)
from trt_agent.cli.summary import print_facts
from trt_agent.cli.workplace import check_target, not_writable, open_job
from trt_agent.diagnostics import bisection
from trt_agent.diagnostics.bug_report import RECORD, SCRIPT, Bisection, read_record
from trt_agent.findings import exit_code
from trt_agent.spec.model import ModelSpec
from trt_agent.spec.shapes import format_shapes

_MAX_LISTED = 12


@flags.with_model_flags()
def bisect(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx", show_default=False)],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FOLDER", help="A new folder, or one of an earlier bisect."
        ),
    ],
    random_weights: Annotated[
        bool,
        typer.Option(
            "--random-weights", help="Replace the weights and inputs, if the fault survives that."
        ),
    ] = False,
    max_builds: Annotated[
        int, typer.Option(min=1, metavar="N", help="Stop the search after this many builds.")
    ] = 60,
    backend: flags.Backend = "auto",
    *,
    model_flags: flags.ModelFlags,
    no_verify: Annotated[
        bool, typer.Option("--no-verify", help="Look only for a fault of the parser or builder.")
    ] = False,
    verbose: flags.Verbose = False,
    as_json: JsonFlag = False,
) -> None:
    """Cut a failing model down to the smallest graph that fails in the same way.

    Give the flags of the build that failed. The folder becomes a bug report that needs only
    TensorRT to run. Stop with Ctrl-C to keep the best result so far, and run the same command
    again to continue.
    """
    with reporting_failures(as_json):
        chosen = flags.parse_backend(backend)
        spec = model_flags.spec(model)
        options = bisection.BisectOptions(
            folder=_check_folder(output, spec),
            max_builds=max_builds,
            verify=not no_verify,
            random_weights=random_weights,
            on_trial=lambda line: stderr.print(line, soft_wrap=True),
        )
        # The work folder is on the same file system as the results, so that they can be renamed.
        near = options.folder / RECORD if options.folder.exists() else options.folder
        with open_job(near, chosen, verbose, lists_phases=False) as job:
            result = bisection.bisect(spec, job, options)
    if as_json:
        data = result.model_dump(mode="json", exclude={"search"})
        print_json(data | {"folder": str(output.absolute()), "varies": result.search.varies})
    else:
        _print_result(result, output)
    raise typer.Exit(exit_code(result.findings))


def _check_folder(path: Path, spec: ModelSpec) -> Path:
    """Return the folder with its links resolved. Raise Failure if writing there could lose data."""
    folder = Path(os.path.realpath(path))
    if not os.path.exists(folder):  # noqa: PTH110 - which never raises
        return check_target(path)
    if not folder.is_dir():
        raise not_writable(path, "it is not a folder", "Give the name of a new folder.")
    check_target(folder / RECORD)
    inputs = filter(
        None, (spec.onnx, spec.reference, spec.calibration_cache, *spec.samples, *spec.calibrate)
    )
    if any(folder in (real := Path(os.path.realpath(each)), real.parent) for each in inputs):
        raise not_writable(path, "it holds one of the inputs", "Give the name of a new folder.")
    if any(folder.glob("[!.]*")) and not read_record(folder):
        why = f"it is not empty, and it holds no readable {RECORD} with its model"
        raise not_writable(path, why, "Give the name of a new folder.")
    return folder


def _print_result(result: Bisection, folder: Path) -> None:
    names = [f"{name} ({operator})" for name, operator in result.nodes.items()]
    if len(names) > _MAX_LISTED:
        names = [names[0], f"{len(names) - 2} more", names[-1]]
    runs = ", then ".join(format_shapes(step.shapes) for step in result.reproduction.steps)
    facts = {
        "Fault": f"{result.fault.code}: {result.fault.message}",
        "Cut": f"from {result.original_nodes} to {len(result.nodes)} nodes, "
        f"in {result.builds} builds",
        "Nodes": ", ".join(names),
        "Runs": result.kind != "build" and runs,
        "Repeats": result.search.varies and "the fault does not show every time",
        "Weights": "random" if result.weights == "random" else "the model's own",
        "To see it": f"python3 {shlex.quote(str(folder / SCRIPT))}",
    }
    print_facts((name, value) for name, value in facts.items() if value)
    for line in result.evidence:
        stdout.print(f"| {line}", style="dim", soft_wrap=True)
    if result.status == "stopped":
        stdout.print("\nThe search is not finished. Run the same command again to continue it.")
    print_findings(result.findings)
