"""Reads a model's spec and files as they are now, so that a later build makes exactly that."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from trt_agent import identity, pipeline
from trt_agent.findings import Blame, Failure, blame_of, error
from trt_agent.hashing import file_hash
from trt_agent.report import Source
from trt_agent.spec.config import ModelEntry
from trt_agent.spec.model import ModelSpec, PortableSpec
from trt_agent.spec.sample_files import select_calibration, select_samples
from trt_agent.store.compatibility import fingerprint
from trt_agent.store.model_store import ModelStore
from trt_agent.store.records import Origin, Upload
from trt_agent.store.state import SpecSnapshot
from trt_agent.store.store import Store


def take_snapshot(
    store: Store, model: ModelStore, entry: ModelEntry, upload: Upload | None
) -> SpecSnapshot:
    """Hash every file that the spec names, and copy the model's own into the store.

    Plugins and local samples stay where they are. Raises Failure if a file can't be read.
    """
    written = _as_written(entry, upload)
    origin, spec = written, written.spec
    if spec.onnx:
        onnx, weights = _keep_model(store, model, spec.onnx)
        origin = origin.model_copy(update={"onnx": onnx, "weights": weights})
    if spec.reference and not origin.reference:
        onnx, weights = _keep_model(store, model, spec.reference)
        origin = origin.model_copy(update={"reference": onnx, "reference_weights": weights})
    build_files = [_hash(plugin, "plugin-missing") for plugin in spec.plugins]
    if spec.calibration_cache:
        build_files.append(_keep(store, spec.calibration_cache, "int8-calibration-missing"))
        origin = origin.model_copy(update={"calibration_cache": build_files[-1]})
    samples = _input_hashes(spec.samples, origin.samples)
    if spec.may_calibrate and (samples or spec.calibrate or origin.calibrate):
        origin = origin.model_copy(update={"is_float": _is_float(store, model, origin)})
        if origin.is_float:
            build_files.append(identity.scales_hash(spec, _calibration_hashes(origin)))
    gate_files = [*samples, *filter(None, [origin.reference]), *origin.reference_weights.values()]
    revision = identity.make_revision(spec, origin.source, build_files, gate_files)
    return SpecSnapshot(
        origin=origin,
        revision=revision,
        owner_part=upload_part(upload) if upload and not spec.onnx else revision.build,
        fingerprint=fingerprint(written, origin.weights),
    )


def repair_blobs(store: Store, origin: Origin) -> None:
    """Check an origin's blobs, and copy a damaged one in again if its file is still the same."""
    origin = origin.model_copy(update={"package": None})  # A build needs no packaged engine.
    if store.blobs.intact(origin.blobs):
        return
    spec = origin.spec
    files = [spec.onnx, spec.reference, spec.calibration_cache]
    for onnx, weights in ((spec.onnx, origin.weights), (spec.reference, origin.reference_weights)):
        files += [onnx.parent / name for name in weights] if onnx else []
    for path in filter(None, files):
        with suppress(Failure):
            if _hash(path, "onnx-invalid") in origin.blobs:
                _keep(store, path, "onnx-invalid")
    if not all(map(store.blobs.claim, origin.blobs)):
        message = "A stored file of the model is lost or damaged."
        raise Failure(error("onnx-invalid", message, "Deploy or rebuild the model."))


def upload_part(upload: Upload) -> str:
    """Return the build part of an upload by itself, without the device's settings."""
    return identity.build_part(upload, Source(sha256=upload.onnx, weights=upload.weights))


def watched_files(entry: ModelEntry) -> list[Path]:
    """Return the paths whose change may make an unreadable spec readable."""
    spec = entry.spec
    models = [path for onnx in (spec.onnx, spec.reference) if onnx for path in (onnx, onnx.parent)]
    return [*models, *identity.build_files(spec), *spec.samples, *spec.calibrate]


def _as_written(entry: ModelEntry, upload: Upload | None) -> Origin:
    """Combine the model's entry in the config with its upload, whose settings win."""
    spec = entry.spec
    if spec.onnx or not upload:
        return Origin(spec=spec)
    settings = upload.model_fields_set & PortableSpec.model_fields.keys()
    spec = spec.model_copy(update={key: getattr(upload, key) for key in settings})
    return Origin(spec=spec, **upload.files)


def _keep_model(store: Store, model: ModelStore, onnx: Path) -> tuple[str, dict[str, str]]:
    """Copy an ONNX file and its weights into the store, and return their hashes."""
    weights = {
        name: _keep(store, onnx.parent / name, "onnx-external-data-missing")
        for name in _weight_names(model, onnx, _hash(onnx, "onnx-invalid"))
    }
    return _keep(store, onnx, "onnx-invalid"), weights


def _weight_names(model: ModelStore, onnx: Path, sha256: str) -> Iterable[str]:
    """Return the names of a graph's weight files. That takes a worker, unless it is known."""
    for known in (model.state.desired.spec, *model.engines.values()):
        if known and known.origin.onnx == sha256:
            return known.origin.weights
        if known and known.origin.reference == sha256:
            return known.origin.reference_weights
    return pipeline.weight_files(onnx)


def _is_float(store: Store, model: ModelStore, origin: Origin) -> bool | None:
    """Return True if a model would be calibrated. That takes a worker, unless it is known."""
    for known in (model.state.desired.spec, *model.engines.values()):
        if known and known.origin.onnx == origin.onnx and known.origin.is_float is not None:
            return known.origin.is_float
    with store.layout.scratch_folder() as folder:
        graph = Origin(spec=ModelSpec(), onnx=origin.onnx, weights=origin.weights)
        onnx = store.blobs.lay_out(graph, folder).onnx
        try:
            return pipeline.inspect(onnx).is_float if onnx else None
        except Failure as failure:
            if blame_of(failure.findings) is not Blame.INPUT:
                raise
            return None  # The build will say what is wrong with the file.


def _calibration_hashes(origin: Origin) -> list[str]:
    """Hash the files that may calibrate. Any other file in their folders changes no engine."""
    given = _input_hashes(select_calibration(origin.spec.calibrate).used, origin.calibrate)
    return given or _input_hashes(select_samples(origin.spec.samples).used, origin.samples)


def _input_hashes(local: Iterable[Path], uploaded: Mapping[str, str]) -> list[str]:
    hashes = [_hash(file, "bad-sample") for file in identity.files_under(local)]
    return hashes + [uploaded[name] for name in sorted(uploaded, key=PurePosixPath)]


def _keep(store: Store, path: Path, code: str) -> str:
    return store.keep_file(path, _hash(path, code))


def _hash(path: Path, code: str) -> str:
    try:
        if path.exists() and not path.is_file():  # Reading a pipe would never end.
            raise Failure(error(code, f"{path} is not a file.", "Correct its path."))
        return file_hash(path)
    except OSError as problem:
        closed = (folder for folder in reversed(path.parents) if not os.access(folder, os.X_OK))
        fix = "Correct its path, or mount its disk. It is read as soon as it is there."
        if isinstance(problem, PermissionError):
            folder = next(closed, None)
            fix = f"Let the daemon's user {f'enter {folder}' if folder else 'read it'}."
        raise Failure(error(code, f"{path} can't be read: {problem.strerror}.", fix)) from None
