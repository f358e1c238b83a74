"""Prints a table of the gate's verdicts on trained models: healthy, and with seeded faults.

python -m benchmarks.agreement healthy|faults [MODEL ...] [--backend NAME] [--jobs N]

The models are kept in the folder that TRT_AGENT_MODELS names. The exit status is 1 if a healthy
engine is refused, or if a fault that changes an answer passes with no warning.
"""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx

from benchmarks.agreement.faults import FAULTS, changes_answer, with_fault
from benchmarks.agreement.models import FOLDER, MODELS
from trt_agent import pipeline
from trt_agent.spec.model import ModelSpec
from trt_agent.spec.validation import validate
from trt_agent.worker.backends.ort_import import import_onnxruntime

_LARGEST_ON_GPU = 100e6


def _job(scratch, backend):
    return pipeline.Job(folder=Path(tempfile.mkdtemp(dir=scratch)), backend=backend)


def _spec(model, path, **keys):
    return validate(ModelSpec, {"onnx": path, **model.settings(FOLDER), **keys})


def _problems(report):
    return [f for f in report.findings if f.severity != "info" and f.code != "cpu-backend"]


def _figure(report):
    accuracy = report.accuracy
    return f"{accuracy.agreement:.4f}" if accuracy and accuracy.agreement is not None else "none"


def _row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def check_healthy(model, precision, backend):
    path = model.fetch(FOLDER)
    backend = "onnxruntime" if path.stat().st_size > _LARGEST_ON_GPU else backend
    with tempfile.TemporaryDirectory() as scratch:
        spec = _spec(model, path, precision=precision)
        report = pipeline.build(spec, _job(scratch, backend), pipeline.Known()).report
    accuracy, problems = report.accuracy, _problems(report)
    share = max((each.share_of_limit for each in accuracy.outputs), default=0) if accuracy else 0
    codes = ", ".join(
        dict.fromkeys(
            [*(f.code for f in problems), *(report.recipe.repairs if report.recipe else ())]
        )
    )
    _row(
        model.name,
        accuracy and accuracy.task,
        report.backend,
        precision,
        report.status,
        _figure(report),
        f"{share:.1%}",
        codes,
    )
    details = [each.detail for each in accuracy.outputs] if accuracy else []
    for line in (*details, *(f"{found.message} {found.evidence[:3]}" for found in problems)):
        print(f"{model.name} {precision}: {line}", file=sys.stderr)
    return report.status == "verified" and accuracy.task == model.task


def _answers_change(model, faulty, references):
    """Run the faulty model, with ONNX Runtime alone, on the inputs of the kept references."""
    session = import_onnxruntime().InferenceSession(faulty)
    name = session.get_outputs()[0].name
    for file in sorted(references.glob("*.npz")):
        stored = dict(np.load(file))
        inputs = {each.name: stored[f"inputs:{each.name}"] for each in session.get_inputs()}
        if changes_answer(model.task, stored[f"outputs:{name}"], session.run([name], inputs)[0]):
            return True
    return False


def check_faults(model):
    """Build each faulty model, and verify its engine against the original with FP16's limits."""
    path, verdicts, silent, changing = model.fetch(FOLDER), [], [], 0
    with tempfile.TemporaryDirectory() as scratch:
        original = _spec(model, path, precision="fp16")
        sound = pipeline.build(_spec(model, path), _job(scratch, "onnxruntime"), pipeline.Known())
        # A warning that the sound engine gets too says nothing of a fault.
        usual = {found.code for found in sound.report.findings}
        known, faulty = pipeline.Known(references=sound.references), Path(scratch, "faulty.onnx")
        for fault in FAULTS:
            onnx.save(with_fault(path, fault), faulty)
            with tempfile.TemporaryDirectory() as folder:
                built = pipeline.build(
                    _spec(model, faulty),
                    _job(folder, "onnxruntime"),
                    pipeline.Known(),
                    verify=False,
                )
                report = pipeline.verify(
                    built.engine, original, _job(folder, "onnxruntime"), known
                ).report
            codes = [f.code for f in _problems(report) if f.code not in usual]
            verdicts.append(
                "refused" if report.status == "failed" else "warned" if codes else "passed"
            )
            changes = _answers_change(model, faulty, sound.references)
            changing += changes
            silent += [fault] if changes and verdicts[-1] == "passed" else []
            print(
                f"{model.name}, {fault}: {verdicts[-1]} {codes}, "
                f"agreement {_figure(report)}, changed: {changes}",
                file=sys.stderr,
                flush=True,
            )
    counts = (verdicts.count(each) for each in ("refused", "warned", "passed"))
    _row(model.name, model.task, len(verdicts), changing, *counts, ", ".join(silent) or "none")
    return not silent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("half", choices=["healthy", "faults"])
    parser.add_argument("models", nargs="*", metavar="MODEL", help="Default: all.")
    parser.add_argument("--backend", default="auto", help="For the healthy half.")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - {model.name for model in MODELS}:
        parser.error(f"unknown model: {', '.join(unknown)}")
    chosen = [model for model in MODELS if model.name in arguments.models or not arguments.models]
    FOLDER.mkdir(exist_ok=True)
    for model in chosen:
        model.fetch(FOLDER)
        model.settings(FOLDER)
    if arguments.half == "healthy":
        headings = (
            "Model",
            "Task",
            "Backend",
            "Precision",
            "Status",
            "Agreement",
            "Of tolerance",
            "Notes",
        )
        check = check_healthy
        cases = [(model, each, arguments.backend) for model in chosen for each in ("fp32", "fp16")]
    else:
        headings = (
            "Model",
            "Task",
            "Faults",
            "Change an answer",
            "Refused",
            "Warned",
            "Passed",
            "Missed",
        )
        check, cases = check_faults, [(model,) for model in chosen]
    _row(*headings)
    _row(*["---"] * len(headings))
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(lambda case: check(*case), cases))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
