"""How a package becomes a model's spec, and stays that across restarts and reloads."""

import hashlib

from trt_agent.daemon.snapshot import take_snapshot
from trt_agent.findings import Failure, error
from trt_agent.release.package import Package
from trt_agent.spec.config import ModelEntry
from trt_agent.spec.model import BuildSpec
from trt_agent.spec.validation import validate
from trt_agent.store.model_store import ModelStore
from trt_agent.store.records import ImportedPackage, Upload
from trt_agent.store.state import SpecSnapshot
from trt_agent.store.store import Store

_FIXED_BY_PACKAGE = BuildSpec.model_fields.keys() - {"workspace", "gpu_budget"} | {
    "preprocess",
    "value",
    "multiple_of",
}
"""The engine and its references were made with these, so the device's config can't change them."""


def upload_of(package: Package) -> Upload:
    """Return a package's spec. Raises Failure if it has a key that an upload may not have."""
    try:
        upload = validate(Upload, package.spec)
    except Failure as failure:
        message = "The package's spec has a setting that a package may not have, or a wrong one."
        fix = "If a newer trt-agent exported it, upgrade this device first."
        evidence = [finding.message[:200] for finding in failure.findings[:6]]
        raise Failure(error("package-invalid", message, fix, evidence)) from None
    return upload.model_copy(update={key: getattr(upload, key) for key in _FIXED_BY_PACKAGE})


def read_spec(
    store: Store,
    model: ModelStore,
    entry: ModelEntry,
    upload: Upload | None = None,
    package: ImportedPackage | None = None,
) -> SpecSnapshot:
    """Read a model's spec. Without `upload`, that is the stored one, and its package."""
    if upload is None:
        upload, package = model.upload, None if entry.onnx else _stored_package(model)
    spec = take_snapshot(store, model, entry, upload)
    if package is None:
        return spec
    # The engine is a file that the spec names. So a hold on one engine doesn't keep out another.
    revision = {
        "build": _digest(spec.revision.build, package.engine),
        "gate": _digest(spec.revision.gate, *sorted(package.references.values())),
    }
    cache = package.calibration_cache or spec.origin.calibration_cache
    origin = spec.origin.model_copy(update={"package": package, "calibration_cache": cache})
    return spec.model_copy(
        update={"origin": origin, "revision": spec.revision.model_copy(update=revision)}
    )


def _stored_package(model: ModelStore) -> ImportedPackage | None:
    """Return the package that the stored upload came in, if it came in one."""
    holder = model.state.desired.spec or model.active
    package = holder.origin.package if holder else None
    if package and model.upload and upload_of(package).model_dump() == model.upload.model_dump():
        return package
    return None


def _digest(*hashes: str) -> str:
    return hashlib.sha256(" ".join(hashes).encode()).hexdigest()
