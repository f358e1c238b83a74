"""Answers every "is this the same?" question about models, engines and their checks.

The hashes are stored, so a change to a formula makes every stored engine look out of date.
"""

import hashlib
import json
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from trt_agent.findings import Frozen
from trt_agent.hashing import file_hash
from trt_agent.report import EngineFile, Platform, Source
from trt_agent.spec.model import BuildSpec, GateSpec, ModelSpec
from trt_agent.spec.sample_files import select_calibration, select_samples, zoo_files

_INPUTS_VERSION = 3
"""The version of the generated inputs. Raise it to make builds compute references again."""

_CALIBRATION_VERSION = 1
"""Raise it when a kept calibration no longer fits how Q/DQ nodes are placed."""
_SETS_INPUTS = ("preprocess", "value")
_SHORT_HASH = 12

JOB_SETTINGS = ("host_budget", "timeout")


class Revision(Frozen):
    """Identifies a spec together with the content of every file that it names."""

    build: str
    """Hashes what shapes the engine. Holds and bad marks go by this part."""
    gate: str
    """Hashes what shapes the checks. A change verifies the engine again without a build."""
    job: str
    """Hashes the limits of the job. A change only lets a failed build be tried again."""
    samples: str = ""
    """Hashes the samples alone. They also shape an engine that took its shapes from them."""

    def satisfies(self, wanted: "Revision") -> bool:
        """Return True if an engine of this revision needs no build or check to serve `wanted`."""
        return (self.build, self.gate) == (wanted.build, wanted.gate)


def make_revision(
    spec: ModelSpec, source: Source, build_files: Sequence[str], samples: Sequence[str]
) -> Revision:
    """Return the revision of a spec, given the hashes of its `build_files` and its samples."""
    return Revision(
        build=build_part(spec, source, build_files),
        gate=_gate_part(spec, samples),
        job=_digest(_settings(spec, JOB_SETTINGS)),
        samples=_digest(samples),
    )


def build_part(spec: BuildSpec, source: Source, build_files: Sequence[str] = ()) -> str:
    return _digest(*_build_inputs(spec, source, build_files))


def build_files(spec: ModelSpec) -> list[Path]:
    """Return the files, other than the model, that shape the engine."""
    return [*spec.plugins, *filter(None, [spec.calibration_cache])]


def calibration_candidates(spec: ModelSpec) -> tuple[Path, ...]:
    """Return the samples that INT8 scales would come from. Raises Failure if there are none."""
    return select_calibration(spec.calibrate).used or select_samples(spec.samples).used


def sample_hash(sample: Path) -> str:
    """Return a short hash of one sample's content."""
    whole = _digest([*map(file_hash, zoo_files(sample))]) if sample.is_dir() else file_hash(sample)
    return whole[:_SHORT_HASH]


def scales_hash(spec: ModelSpec, inputs: Sequence[str] | None = None) -> str:
    """Hash what sets the INT8 scales. It counts as one more of the `build_files`.

    `inputs` are the hashes of the files that calibrate, if the spec's paths don't name them all.
    """
    if inputs is None:
        inputs = [*map(sample_hash, calibration_candidates(spec))]
    return _digest(_settings(spec, _SETS_INPUTS), inputs)


def calibration_key(spec: ModelSpec, source: Source, samples: Sequence[str]) -> str:
    """Hash all that the result of a calibration depends on. The platform is no part of it."""
    names = (*_SETS_INPUTS, "shapes", "input_types", "fp32_layers", "task", "min_agreement")
    return _digest(
        _CALIBRATION_VERSION, _settings(spec, names), [source.sha256, source.weights], samples
    )


def sample_files(spec: ModelSpec) -> list[Path]:
    """Return every file under `samples`, used or not, as the stored hashes cover them."""
    return files_under(spec.samples)


def files_under(paths: Iterable[Path]) -> list[Path]:
    def files(path: Path) -> Iterator[Path]:
        yield from (p for p in sorted(path.rglob("*")) if p.is_file()) if path.is_dir() else [path]

    return [file for path in paths for file in files(path)]


def stored_revision(
    spec: ModelSpec, source: Source, platform: Platform, key: str | None, gate: str | None
) -> Revision:
    """Work out the revision of an engine whose record has only its report's two keys.

    The record doesn't say what the plugins and the calibration cache held. If they have changed
    since, the result matches no spec.
    """
    files = [key or ""] if build_files(spec) else []
    with suppress(OSError):
        if files and engine_key(spec, source, platform) == key:
            files = [file_hash(path) for path in build_files(spec)]
    return make_revision(spec, source, files, ()).model_copy(update={"gate": gate or ""})


@contextmanager
def hashing_meanwhile(path: Path | None, *, flush: bool = False) -> Iterator[None]:
    """Hash a file on a thread while the block runs. `flush` also syncs it to the disk."""

    def work() -> None:
        with suppress(OSError):  # whoever asks for the hash is told
            if path and path.is_file():
                file_hash(path)
                if flush:
                    with path.open("rb") as file:
                        os.fsync(file.fileno())

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    yield
    thread.join()


def describe_engine(path: Path) -> EngineFile:
    return EngineFile(path=str(path), sha256=file_hash(path), bytes=path.stat().st_size)


def hash_source(onnx: Path, weight_files: Iterable[str], metadata: dict[str, str]) -> Source:
    weights = {name: file_hash(onnx.parent / name) for name in weight_files}
    return Source(sha256=file_hash(onnx), weights=weights, metadata=metadata)


def engine_key(
    spec: ModelSpec, source: Source, platform: Platform, *, calibrates: bool = False
) -> str:
    """Hash the build part of a spec together with the platform that builds it."""
    files = [*map(file_hash, build_files(spec)), *([scales_hash(spec)] if calibrates else [])]
    return _digest(*_build_inputs(spec, source, files), platform.identity)


def gate_key(spec: ModelSpec) -> str:
    """Return the gate part of a spec's revision."""
    reference = [file_hash(spec.reference)] if spec.reference else []
    return _gate_part(spec, [*map(file_hash, sample_files(spec)), *reference])


def reference_key(spec: ModelSpec, source: Source | None) -> str:
    """Hash what the references depend on. Of a large folder, that is the samples that are used."""
    return _digest(
        _INPUTS_VERSION,
        _settings(spec, ["preprocess", "input_types", "output_types"]),
        source and [source.sha256, source.weights],
        [*map(file_hash, files_under(select_samples(spec.samples).used))],
    )


def _build_inputs(spec: BuildSpec, source: Source, files: Sequence[str]) -> list[object]:
    return [_settings(spec, BuildSpec.model_fields), [source.sha256, source.weights], files]


def _gate_part(spec: ModelSpec, samples: Sequence[str]) -> str:
    return _digest(_settings(spec, GateSpec.model_fields), samples)


def _settings(spec: BuildSpec, names: Iterable[str]) -> object:
    # Without defaults, so that a release that adds a setting doesn't make every engine stale.
    return spec.model_dump(mode="json", include=set(names), exclude_defaults=True)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
