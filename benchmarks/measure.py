"""Times a command and watches the memory of its whole process tree; and prints a row."""

import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from tests.support import architectures, models
from tests.support.machine import children, has_gpu
from trt_agent.device.memory import anonymous_bytes

HEADER = "| Measure | trt-agent | Baseline | Result | Target |\n|---|---|---|---|---|"
# TensorRT-RTX's ResNet-50 really races on some GPUs. Every check runs all the same.
DESPITE_RACES = ("--accept", "nondeterministic-output")
_MODELS = {
    "ResNet-50": architectures.resnet50,
    "ResNet-50 FP16": lambda: architectures.resnet50(dtype=np.float16),
    "ViT-L": architectures.vit,
    "ViT-L FP32": lambda: architectures.vit(dtype=np.float32),
    "ViT of 2 layers": lambda: architectures.vit(depth=2),
}


@dataclass
class Bench:
    folder: Path
    rounds: int

    def model(self, name):
        path = self.folder / f"{name}.onnx"
        return path if path.exists() else models.save(_MODELS[name](), path)

    def with_weights_apart(self, name):
        path = self.folder / f"{name} apart.onnx"
        if not path.exists():
            model = onnx.load(self.model(name))
            onnx.save(model, path, save_as_external_data=True, location=f"{name}.weights")
        return path

    def cold_caches(self):
        """Return the environment of a machine that has built and run nothing yet."""
        return {"XDG_CACHE_HOME": tempfile.mkdtemp(dir=self.folder), "CUDA_CACHE_DISABLE": "1"}

    def in_turn(self, *contenders):
        """Return each one's results. They take turns, so that the machine's drift affects all."""
        return zip(*([run() for run in contenders] for _ in range(self.rounds)), strict=True)

    def run(self, command, *, watched=True, **environment):
        """Return the seconds with cold caches, and the peak anonymous MiB if it is `watched`."""
        cold = self.cold_caches()
        with tempfile.TemporaryFile() as log, tempfile.TemporaryFile() as out:
            start, peak = time.perf_counter(), 0
            process = subprocess.Popen(
                list(map(str, command)), stdout=out, stderr=log, env=os.environ | cold | environment
            )
            while watched and process.poll() is None:
                peak = max(peak, sum(anonymous_bytes(pid) or 0 for pid in _tree(process.pid)))
                time.sleep(0.005)
            process.wait()
            seconds = time.perf_counter() - start
            log.seek(0), out.seek(0)
            output = out.read()
            assert process.returncode == 0, (output + log.read())[-3000:].decode(errors="replace")
        return Usage(seconds, peak / 2**20, output)


@dataclass
class Usage:
    seconds: float
    mib: float
    output: bytes


def _tree(pid):
    yield pid
    try:
        below = set(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
    except OSError:  # a kernel without that file
        below = children(pid)
    for child in below:
        yield from _tree(child)


def spread(values, unit):
    low, middle, high = (f"{float(f'{f(values):.3g}'):g}" for f in (min, statistics.median, max))
    return f"{middle} {unit} ({low} to {high})"


def row(measure, unit, ours, theirs, target=None, *, difference=False):
    mine, other = statistics.median(ours), statistics.median(theirs)
    result, suffix = (mine - other, f" {unit} more") if difference else (mine / other, "x")
    verdict = f"{target:g}{suffix}: {'met' if result <= target else 'missed'}" if target else ""
    cells = (measure, spread(ours, unit), spread(theirs, unit), f"{result:.3g}{suffix}", verdict)
    return f"| {' | '.join(cells)} |"


def describe_machine():
    names = (
        line for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line
    )
    cpu = next(names, ": unknown CPU").partition(": ")[2]
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    gpu = subprocess.check_output(query, text=True).strip() if has_gpu() else "no GPU"
    return f"{len(os.sched_getaffinity(0))} cores of {cpu}; {gpu}."
