"""Building and proving an engine, against Polygraphy."""

import json
import os
import sys
from collections import Counter, defaultdict
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median

from benchmarks.agreement.models import FIXED_SHAPES, FOLDER, MODELS
from benchmarks.measure import DESPITE_RACES, row
from tests.support.running import COMMAND, DOUBLES

POLYGRAPHY = [sys.executable, "-c", "from polygraphy.tools import main; raise SystemExit(main())"]
AS_10_3 = {
    "PYTHONPATH": os.pathsep.join(
        [str(DOUBLES / "shim"), *filter(None, [os.getenv("PYTHONPATH")])]
    ),
    "DOUBLE": json.dumps({"as_10_3": True}),
}
BARE = [sys.executable, Path(__file__).with_name("bare.py")]


def _ours(bench, model, *flags, **environment):
    command = [*COMMAND, "build", model, "-o", bench.folder / "ours.plan"]
    return partial(bench.run, [*command, "--backend", "tensorrt-rtx", *flags], **environment)


def _bare(bench, name, *flags, **environment):
    command = [*BARE, bench.with_weights_apart(name), bench.folder / "bare.plan", *flags]
    return partial(bench.run, command, **environment)


def _convert(bench, model, *flags):
    command = ["convert", model, "--convert-to", "trt", "-o", bench.folder / "their.plan"]
    return partial(bench.run, [*POLYGRAPHY, *command, *flags])


def _compare(bench, model, *flags):
    # Polygraphy's own tolerance of 1e-5 fails a healthy engine. The work is the same.
    command = ["run", model, "--trt", "--onnxrt", "--atol", "1e9"]
    return partial(bench.run, [*POLYGRAPHY, *command, *flags])


def _timed(bench, *contenders):
    """Memory is not watched, since reading it 200 times a second can slow a process down."""
    return bench.in_turn(*(partial(each, watched=False) for each in contenders))


def _trained():
    """Yield each trained model's name and file, and the flags that fix its shapes in each tool."""
    for model in (each for each in MODELS if each.name in FIXED_SHAPES):
        name, shape = FIXED_SHAPES[model.name]
        ours = ["--shape", f"{name}={shape}"]
        theirs = ["--input-shapes", f"{name}:[{shape.replace('x', ',')}]"]
        yield model.name, model.fetch(FOLDER), ours, theirs


def _peaks(usages):
    return [usage.mib for usage in usages]


def _times(usages):
    return [usage.seconds for usage in usages]


def _phases(usages):
    """Return each phase's seconds. What is left over is the command's own start and exit."""
    spans = defaultdict(list)
    for usage in usages:
        report = json.loads(usage.output)
        starts = {s["phase"]: s["seconds"] for s in reversed(report["memory"]["timeline"])}
        marks = [*sorted(starts.items(), key=lambda mark: mark[1]), ("", report["seconds"])]
        for (phase, start), (_, end) in pairwise(marks):
            spans[phase].append(end - start)
        spans["the rest"].append(usage.seconds - report["seconds"])
    return ", ".join(f"{phase} {median(seconds):.1f} s" for phase, seconds in spans.items())


def _endings(usages):
    statuses = Counter(json.loads(usage.output)["status"] for usage in usages)
    return ", ".join(f"{count} {status}" for status, count in statuses.items())


def build_memory(bench):
    vit, wide = bench.model("ViT-L"), bench.model("ViT-L FP32")
    newest, bare, oldest, oldest_bare, theirs, halved, their_halved = map(
        _peaks,
        bench.in_turn(
            _ours(bench, vit, "--no-verify"),
            _bare(bench, "ViT-L"),
            _ours(bench, vit, "--no-verify", **AS_10_3),
            _bare(bench, "ViT-L", **AS_10_3),
            _convert(bench, vit),
            _ours(bench, wide, "--no-verify", "--fp16"),
            _convert(bench, wide, "--fp-to-fp16"),
        ),
    )
    yield row("Peak memory, building ViT-L", "MiB", newest, theirs, 0.45)
    yield row("Against a bare script", "MiB", newest, bare)
    yield row("The same, with only 10.3's calls", "MiB", oldest, theirs, 0.6)
    yield row("Against a bare script", "MiB", oldest, oldest_bare)
    yield row("The same, from an FP32 file built as FP16", "MiB", halved, their_halved, 0.5)
    for name, model, our_shapes, their_shapes in _trained():
        ours, theirs = bench.in_turn(
            _ours(bench, model, "--no-verify", *our_shapes), _convert(bench, model, *their_shapes)
        )
        yield row(f"Peak memory, building the trained {name}", "MiB", _peaks(ours), _peaks(theirs))


def whole_job(bench):
    for name, target in (("ResNet-50", 0.7), ("ViT-L", 0.8)):
        model = bench.model(name)
        both = _ours(bench, model, "--json", *DESPITE_RACES), _compare(bench, model)
        ours, theirs, bare = _timed(bench, *both, _bare(bench, name, "--load"))
        yield row(f"Time through the whole gate, {name}", "s", _times(ours), _times(theirs), target)
        yield row("Against a bare script's build and load", "s", _times(ours), _times(bare))
        yield f"| Of which | {_phases(ours)} | | | |"
        yield f"| Ending | {_endings(ours)} | | | |"


def whole_job_memory(bench):
    model = bench.model("ViT-L")
    ours, theirs = bench.in_turn(_ours(bench, model, *DESPITE_RACES), _compare(bench, model))
    yield row("Peak memory, whole job, ViT-L", "MiB", _peaks(ours), _peaks(theirs), 0.75)


def trained_jobs(bench):
    for name, model, our_shapes, their_shapes in _trained():
        ours, theirs = _timed(
            bench,
            _ours(bench, model, "--json", *our_shapes, *DESPITE_RACES),
            _compare(bench, model, *their_shapes),
        )
        yield row(f"Time through the whole gate, trained {name}", "s", _times(ours), _times(theirs))
        yield f"| Ending | {_endings(ours)} | | | |"


def growth(bench):
    large, small = bench.in_turn(
        _ours(bench, bench.model("ViT-L"), "--no-verify"),
        _ours(bench, bench.model("ViT of 2 layers"), "--no-verify"),
    )
    yield row("Building 11 times the weights: memory", "MiB", _peaks(large), _peaks(small))
    yield row("Building 11 times the weights: time", "s", _times(large), _times(small))
