"""Gathers the parts of a package as blobs. The client signs them, so no private key comes here."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from trt_agent import pipeline
from trt_agent.daemon.builds.builder import without_scratch_paths
from trt_agent.daemon.builds.queue import BuildQueue
from trt_agent.daemon.context import DaemonContext
from trt_agent.daemon.health import hash_file
from trt_agent.daemon.model import ManagedModel
from trt_agent.daemon.snapshot import repair_blobs
from trt_agent.findings import Failure, Finding, Frozen, error, errors, warning
from trt_agent.hashing import Digest, sha256_of
from trt_agent.pipeline.held_out import judging_samples
from trt_agent.release.package import Package
from trt_agent.report import Platform, Report
from trt_agent.spec.model import ModelSpec, PortableSpec
from trt_agent.spec.sample_files import name_samples, select_samples
from trt_agent.store.records import EngineRecord, Origin, Upload

# What becomes of each setting that names local files. One that is in no list stops the export.
_STORED = ("onnx", "reference", "calibration_cache")
"""The store has these files already."""
_SAMPLES = ("samples", "calibrate")
"""The user's own inputs. Those that judge are copied in, unless they are to be left out."""
_LEFT_TO_THE_DEVICE = ("plugins",)

_MODEL_FILES = ("onnx", "weights", "reference", "reference_weights")
_REPORT_FIELDS = (
    *("status", "backend", "key", "precision", "recipe", "workspace", "source", "shapes_from"),
    *("interface", "inputs", "reference", "calibration"),
)
"""The rest of a report can hold paths, the host's name, and small copies of the photos."""


class Export(Frozen):
    model: str
    engine: str
    package: Package
    sizes: dict[Digest, int]
    """The size of every blob that the package names."""
    findings: tuple[Finding, ...]


class Exporter:
    def __init__(self, context: DaemonContext, queue: BuildQueue) -> None:
        self._context, self._queue = context, queue

    def export(
        self, model: ManagedModel, engine: EngineRecord, *, samples: bool, label: str
    ) -> Export:
        """Run the gate once more, just as a board will, and keep all that it computes."""
        context, blobs = self._context, self._context.store.blobs
        with self._queue.paused(), context.worker_lock.for_build():
            here = context.platform.identify(context.job(context.stopping))
            hash_file(context, model, engine.id)
            if faults := model.observe().faults(engine.id):
                raise Failure(*faults)
            repair_blobs(context.store, engine.origin)
            built = model.store.report(engine)
            upload = self._as_upload(engine.origin, built, samples)
            report, references = self._record(model, engine, upload, built)
        platform = engine.platform.model_copy(
            update={"libraries": (), "sm_count": engine.platform.sm_count or here.sm_count}
        )
        notes = tuple(_notes(engine.origin, upload, built))
        weaknesses = tuple(f for f in (*notes, *report.findings) if f.code == "weak-reference")
        package = Package(
            label=label,
            platform=platform,
            spec=upload.model_dump(mode="json", exclude_defaults=True),
            engine=engine.sha256,
            references=references,
            timing_cache=self._timing_cache(platform),
            calibration_cache=engine.origin.calibration_cache,
            report=Report(
                **{
                    key: getattr(built if key == "shapes_from" else report, key)
                    for key in _REPORT_FIELDS
                },
                findings=weaknesses,
            ),
        )
        files = upload.blobs | package.engine_files | set(filter(None, [package.calibration_cache]))
        sizes = {each: blobs.path(each).stat().st_size for each in files - {engine.sha256}}
        return Export(
            model=model.name,
            engine=engine.id,
            package=package,
            sizes=sizes | {engine.sha256: engine.bytes},
            findings=(*notes, *_new_findings(report, built, notes)),
        )

    def _as_upload(self, origin: Origin, built: Report, samples: bool) -> Upload:
        """Return an engine's spec with its local files as blobs, and without what may not go."""
        spec = origin.spec
        local = ModelSpec.model_fields.keys() - PortableSpec.model_fields.keys()
        for key in sorted(local - {*_STORED, *_SAMPLES, *_LEFT_TO_THE_DEVICE}):
            if getattr(spec, key):
                raise Failure(error("bad-spec", f"A package can't hold {key}.", f"Remove `{key}`."))
        fields: dict[str, Any] = {key: getattr(spec, key) for key in PortableSpec.model_fields}
        fields |= {key: getattr(origin, key) for key in _MODEL_FILES}
        if samples:
            fields["samples"] = self._judging_samples(origin, built)
        if built.shapes_from == "samples" and built.interface and not samples:
            fields["shapes"] = built.interface.profiles
        return Upload.model_construct(**fields)

    def _judging_samples(self, origin: Origin, built: Report) -> dict[str, Digest]:
        """Return the gate's samples. A package has the result of a calibration, not its inputs."""
        context, stored = self._context, origin.samples
        with context.scratch_job(context.stopping) as job:
            paths = select_samples(origin.spec.samples).used
            if built.calibration:
                spec = context.store.blobs.lay_out(origin, job.folder.parent)
                stored, paths = {}, judging_samples(spec, built.calibration.inputs, job)
            named = name_samples(paths, start=len(stored))
            return stored | {name: self._keep(path) for name, path in named}

    def _record(
        self, model: ManagedModel, engine: EngineRecord, upload: Upload, built: Report
    ) -> tuple[Report, dict[str, Digest]]:
        context, blobs = self._context, self._context.store.blobs
        settings = {key: getattr(upload, key) for key in PortableSpec.model_fields}
        settings |= {key: getattr(engine.origin.spec, key) for key in _LEFT_TO_THE_DEVICE}
        origin = Origin(spec=ModelSpec.model_construct(**settings), **upload.files)
        with context.scratch_job(context.stopping) as job:
            spec = blobs.lay_out(origin, job.folder.parent)
            known = pipeline.Known(earlier=built)
            outcome = pipeline.record_references(model.store.path(engine.id), spec, job, known)
            report = without_scratch_paths(outcome.report, job.folder.parent)
            if report.status == "failed" or not outcome.references:
                message = f"Engine {engine.id} was not exported, since a board would refuse it."
                raise Failure(*errors(report.findings), error("conflict", message))
            return report, blobs.move_in(outcome.references)

    def _timing_cache(self, platform: Platform) -> Digest | None:
        path = self._context.store.timing_cache(platform)
        return self._keep(path) if path and path.stat().st_size else None

    def _keep(self, path: Path) -> Digest:
        return self._context.store.keep_file(path, sha256_of(path))


def _new_findings(report: Report, built: Report, notes: Iterable[Finding]) -> Iterator[Finding]:
    """Leave out what the user has been told. Why an engine is unverified is always repeated."""
    by_build = built.findings if report.status == "verified" else ()
    told = {found.code for found in (*notes, *by_build)}
    return (found for found in report.findings if found.code not in told)


def _notes(origin: Origin, upload: Upload, built: Report) -> Iterator[Finding]:
    if built.inputs == "real" and not upload.samples:
        message = "The package leaves out the samples, so its references are of generated inputs."
        yield warning("weak-reference", message, "Export it with them, if they may be shared.")
    if plugins := origin.spec.plugins:
        yield warning(
            "plugin-missing",
            "A package can't hold or name a plugin, and this engine was built with some.",
            "Install them on each device, and name them in `plugins` there.",
            [path.name for path in plugins],
        )
