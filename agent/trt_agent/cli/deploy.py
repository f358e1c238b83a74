"""`deploy`: uploads the files of a model that the daemon doesn't have, and requests a build.

For an unchanged model, most of the time is Python's start-up, so some imports are inside functions.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from trt_agent.cli import flags
from trt_agent.cli.client import Client, with_client
from trt_agent.cli.deploy_package import send_package
from trt_agent.cli.following import Promote, Reason, Wait, build_and_report, report_build
from trt_agent.cli.output import JsonFlag, print_findings, stderr
from trt_agent.cli.transfers import progress_bar, put_blob, refuse_if_too_large
from trt_agent.findings import Failure, error
from trt_agent.hashing import CHUNK, file_hash, sha256_of
from trt_agent.release.archive import is_package
from trt_agent.spec.config import model_name
from trt_agent.spec.model import PortableSpec
from trt_agent.spec.sample_files import (
    SampleSelection,
    name_samples,
    select_calibration,
    select_samples,
)
from trt_agent.spec.validation import validate


@with_client
@flags.with_model_flags()
def deploy(
    onnx: Annotated[Path, typer.Argument(metavar="MODEL.onnx|FILE.trtpkg")],
    name: Annotated[
        str | None, typer.Option("--name", "--model", help="Default: the file's name.")
    ] = None,
    spec: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A model's keys, as YAML or JSON.")
    ] = None,
    *,
    model_flags: flags.ModelFlags,
    force: Annotated[bool, typer.Option("--force", help="Build even if unchanged.")] = False,
    promote: Promote = True,
    wait: Wait = True,
    reason: Reason = "",
    client: Client,
    as_json: JsonFlag = False,
) -> None:
    """Send a model or a signed package to a daemon, and make it active if it verifies there."""
    options = {"force": force, "promote": promote, "reason": reason}
    if is_package(onnx):
        if spec or model_flags != flags.ModelFlags():
            message = "A package's settings are signed, so no flag can change them."
            fix = "Change them in the lab and export again, or use the device's config."
            raise Failure(error("bad-spec", message, fix))
        build = send_package(client, onnx, name, options)
        return report_build(client, build, wait=wait, as_json=as_json)
    graph = _hash_in_background(onnx)
    given = model_flags.spec(onnx)
    keys = (_read_spec(spec) if spec else {}) | _portable(given)
    name = _name(name or onnx.stem)
    present = client.find("GET", "models", name) or {}
    if present.get("source") == "config":
        fix = "Deploy it under another --name, or remove its `onnx` key from that file."
        raise Failure(error("conflict", f"{name} belongs to the daemon's config file", fix))
    sent = present.get("upload") or {}
    inputs = {"samples": select_samples(given.samples)}
    if given.calibrate:
        inputs["calibrate"] = select_calibration(given.calibrate)
    print_findings([found for each in inputs.values() for found in each.findings], stderr)
    blobs, files = _hash_files(onnx, graph, given.reference, inputs, sent)
    upload = sent if keys | blobs == sent else _validate_upload(keys | blobs)
    if missing := {h: path for h, path in files.items() if client.find("HEAD", "blobs", h) is None}:
        _send(client, missing)
    return build_and_report(client, name, {"spec": upload, **options}, wait=wait, as_json=as_json)


def _hash_in_background(path: Path) -> Future[str]:
    pool = ThreadPoolExecutor(1)
    future = pool.submit(sha256_of, path)
    pool.shutdown(wait=False)
    return future


def _read_spec(path: Path) -> dict[str, Any]:
    from trt_agent.spec.config_file import load_yaml

    return _portable(load_yaml(PortableSpec, path))


def _validate_upload(upload: dict[str, Any]) -> dict[str, Any]:
    """Validate the upload here. The daemon would refuse it only after the files were sent."""
    from trt_agent.store.records import Upload

    return validate(Upload, upload).model_dump(mode="json", exclude_unset=True)


def _portable(spec: PortableSpec) -> dict[str, Any]:
    """Return only the keys that the user set, so that the device's defaults apply to the rest."""
    keys = spec.model_dump(
        mode="json", exclude_unset=True, exclude={"onnx", "reference", "samples", "calibrate"}
    )
    if local := sorted(keys.keys() - PortableSpec.model_fields.keys()):
        fix = "Put it in the daemon's config file, under the model's name."
        raise Failure(error("bad-spec", f"{local[0]} can't be sent over HTTP", fix))
    return keys


def _name(name: str) -> str:
    try:
        return model_name(name)
    except ValueError as problem:
        raise Failure(error("bad-spec", str(problem), "Choose one with --name.")) from None


def _hash_files(
    onnx: Path,
    hashing: Future[str],
    reference: Path | None,
    inputs: dict[str, SampleSelection],
    present: dict[str, Any],
) -> tuple[dict[str, Any], dict[str, Path]]:
    """Return the upload's keys that name blobs, and the local file for each hash."""
    files: dict[str, Path] = {}

    def blob(path: Path, code: str) -> str:
        try:
            sha256 = hashing.result() if path == onnx else file_hash(path)
        except OSError as problem:
            message = f"{path} can't be read: {problem.strerror}"
            raise Failure(error(code, message, "Check the path.")) from None
        files[sha256] = path
        return sha256

    def model(path: Path, key: str, weights_key: str) -> dict[str, Any]:
        # The same graph names the same weight files, which saves starting a worker to read it.
        # In a first deploy, that worker need not wait for the hash.
        is_same = key in present and present[key] == blob(path, "onnx-invalid")
        names = present.get(weights_key, {}) if is_same else _weight_files(path)
        graph = blob(path, "onnx-invalid")
        weights = {name: blob(path.parent / name, "onnx-external-data-missing") for name in names}
        return {key: graph, weights_key: weights}

    blobs = model(onnx, "onnx", "weights")
    if reference:
        blobs |= model(reference, "reference", "reference_weights")
    for key, selection in inputs.items():
        blobs[key] = {name: blob(path, "bad-sample") for name, path in name_samples(selection.used)}
    return blobs, files


def _weight_files(onnx: Path) -> tuple[str, ...]:
    from trt_agent.pipeline import weight_files

    return weight_files(onnx.absolute())


def _send(client: Client, files: dict[str, Path]) -> None:
    """Upload the files, which are given by their hash, under one progress bar."""
    sizes = {path: path.stat().st_size for path in files.values()}
    largest = max(sizes, key=sizes.__getitem__)
    refuse_if_too_large(client, str(largest), sizes[largest])
    title = largest.name if len(files) == 1 else f"{len(files)} files"
    with progress_bar(title, sum(sizes.values())) as counted:
        for sha256, path in files.items():
            with path.open("rb") as file:
                chunks = iter(partial(file.read, CHUNK), b"")
                put_blob(client, sha256, sizes[path], counted(chunks))
