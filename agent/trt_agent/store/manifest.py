"""The manifest: what an application needs to know about the plan that lies beside it."""

from pathlib import Path

from trt_agent.findings import Frozen
from trt_agent.hashing import Digest
from trt_agent.report import Interface, Platform
from trt_agent.spec.model import Precision
from trt_agent.store.atomic import write_file
from trt_agent.store.records import EngineRecord, Id


class LoaderSettings(Frozen):
    """What the application must set to load the engine in the way that it was proved."""

    plugins: tuple[Path, ...] = ()
    dla_core: int | None = None
    weight_streaming_budget_v2: int | None = None


class Manifest(Frozen):
    """Its JSON is public: add fields, and change none."""

    id: Id
    sha256: Digest
    bytes: int
    precision: Precision | None = None
    platform: Platform
    interface: Interface | None = None
    loader: LoaderSettings = LoaderSettings()


def manifest_of(engine: EngineRecord) -> bytes:
    """Return the text of an engine's manifest. The record must have its whole report."""
    spec, report = engine.origin.spec, engine.report
    manifest = Manifest(
        id=engine.id,
        sha256=engine.sha256,
        bytes=engine.bytes,
        precision=report.precision,
        platform=engine.platform,
        interface=report.interface,
        loader=LoaderSettings(
            plugins=spec.plugins,
            dla_core=spec.dla_core,
            weight_streaming_budget_v2=report.memory.resident_weights_bytes,
        ),
    )
    return manifest.model_dump_json(indent=2).encode() + b"\n"


def has_text(path: Path, text: bytes) -> bool:
    try:
        return path.stat().st_size == len(text) and path.read_bytes() == text
    except OSError:
        return False


def write_manifest(path: Path, text: bytes) -> None:
    """Write a manifest that any user may read, unless it is there already."""
    if not has_text(path, text):
        write_file(path, text)
