"""The step of a build that takes a package's engine in place of running the builder."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from trt_agent import pipeline
from trt_agent.daemon.releases.packaged_spec import upload_of
from trt_agent.findings import Failure, Finding, error, info, ordered, warning, with_severity
from trt_agent.report import Platform, Report
from trt_agent.store.blobs import Blobs
from trt_agent.store.records import ImportedPackage, Origin
from trt_agent.store.store import Store


def platform_mismatch(package: ImportedPackage, here: Platform) -> Finding | None:
    if not (differences := package.differences(here)):
        return None
    message = f"The package's engine is not for this device: {'; '.join(differences)}."
    return warning("platform-mismatch", message, "Export a package on a device like this one.")


def why_not_importable(package: ImportedPackage, here: Platform, blobs: Blobs) -> Finding | None:
    """Return why the package's engine can't be used, as the warning of a build that replaces it."""
    if mismatch := platform_mismatch(package, here):
        return mismatch
    if not blobs.intact(
        {package.engine, *package.references.values(), *upload_of(package).samples.values()}
    ):
        message = "The package's engine, samples or references are lost or damaged in the store."
        fix = "Deploy the package again. A device that pulls, and can't build, does so by itself."
        return warning("package-incomplete", message, fix)
    return None


def refusal(reasons: Iterable[Finding]) -> Failure:
    """Refuse to build where that is forbidden. `reasons` say why a package doesn't spare it."""
    message = "This needs a build, and the device's config forbids building."
    fix = "Deploy a package from a device like this one, or set allow_build to true and reload."
    causes = (with_severity(reason, "error") for reason in reasons)
    return Failure(error("build-forbidden", message, fix), *causes)


def verify_packaged_engine(
    store: Store,
    origin: Origin,
    stored: Path | None,
    job: pipeline.Job,
    known: pipeline.Known,
    here: Platform,
) -> pipeline.Outcome:
    """Run the gate against the package's references. `stored` is the engine, if it was kept."""
    package, blobs, folder = origin.package, store.blobs, job.folder.parent
    assert package
    # The references are of the package's own samples, whatever the device's config adds.
    own = {
        "spec": origin.spec.model_copy(update={"samples": (), "calibrate": (), "reference": None})
    }
    spec = blobs.lay_out(origin.model_copy(update=own | upload_of(package).files), folder)
    engine = stored or blobs.link({"engine.plan": package.engine}, folder) / "engine.plan"
    references = blobs.link(package.references, folder / "packaged")
    known = replace(known, earlier=package.report, references=references)
    outcome = pipeline.verify_imported(engine, spec, job, known, here)
    cache = package.timing_cache
    if cache and not store.timing_cache(package.platform) and blobs.intact([cache]):
        outcome = replace(outcome, timing_cache=blobs.link({"cache": cache}, folder) / "cache")
    return replace(outcome, report=with_findings(outcome.report, *_notes(origin, package)))


def with_findings(report: Report, *findings: Finding) -> Report:
    return report.model_copy(update={"findings": ordered((*report.findings, *findings))})


def _notes(origin: Origin, package: ImportedPackage) -> Iterable[Finding]:
    yield info(
        "engine-imported",
        f"The engine came in package {package.name}, and was not built here. The gate ran it on "
        "this device, against the package's references: ONNX Runtime's outputs for the original.",
        evidence=[
            f"signed by key {package.key}",
            *([f"release {package.release}"] if package.release else []),
        ],
    )
    if origin.spec.samples or origin.spec.reference:
        message = "The samples and the reference in this device's config were not used."
        yield warning("samples-left-out", message, "Use them in the lab, and export again.")
