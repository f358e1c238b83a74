"""Runs trt-agent and its baseline in turn, and prints medians, spread and ratios."""

import argparse
import compileall
import os
import tempfile
from pathlib import Path

from benchmarks import client, daemon, engines, int8, micro, packages
from benchmarks.measure import HEADER, Bench, describe_machine, has_gpu

GROUPS = {  # the function, and whether it needs a GPU
    "build": (engines.build_memory, False),
    "job": (engines.whole_job, True),
    "job-memory": (engines.whole_job_memory, True),
    "trained": (engines.trained_jobs, True),
    "latency": (micro.health_latency, True),
    "allocator": (micro.allocator_call, True),
    "client": (client.use_call, False),
    "int8": (int8.agreement, False),
    "calibration": (int8.memory, False),
    "deploy": (daemon.deploying, False),
    "import": (packages.importing, True),
    "package": (packages.large_package, False),
    "idle": (daemon.idle, False),
    "growth": (daemon.growth, False),
    "size": (engines.growth, False),
}


def main():
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"default: all of {', '.join(GROUPS)}")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(unknown)}")
    # As an installed package has it, and Polygraphy does.
    compileall.compile_dir(Path(__file__).parents[1] / "agent", quiet=1)
    os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = "1"
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    print(describe_machine(), f"{arguments.rounds} rounds: median (lowest to highest).\n\n{HEADER}")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), arguments.rounds)
        for name in arguments.groups or GROUPS:
            group, needs_gpu = GROUPS[name]
            if needs_gpu and not has_gpu():
                print(f"| {name}: skipped, for want of a GPU | | | | |")
                continue
            for row in group(bench):
                print(row, flush=True)


main()
