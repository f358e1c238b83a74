"""Checks that the files which a job names can be read, and explains why one can't."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from trt_agent.findings import Finding, error
from trt_agent.spec.model import ModelSpec


def check_files(spec: ModelSpec) -> Iterator[Finding]:
    for plugin in spec.plugins:
        yield from check_readable("plugin-missing", "plugin library", plugin)
    if cache := spec.calibration_cache:
        yield from check_readable("int8-calibration-missing", "calibration cache", cache)
    if spec.reference:
        yield from check_readable("onnx-invalid", "reference model", spec.reference)
    # The worker that reads the model and the samples explains their other problems.
    if spec.onnx:
        yield from _check_folders("onnx-invalid", "model", spec.onnx)
    for sample in (*spec.samples, *spec.calibrate):
        yield from _check_folders("bad-sample", "sample", sample)


def check_readable(code: str, what: str, path: Path) -> Iterator[Finding]:
    if closed := list(_check_folders(code, what, path)):
        yield from closed
    elif not path.is_file():
        reason = "is a folder" if path.is_dir() else "doesn't exist"
        message = f"The {what} {path} can't be read: it {reason}."
        yield error(code, message, f"Give the path of the {what} file.")
    elif not os.access(path, os.R_OK, effective_ids=True):
        message = f"The {what} {path} can't be read: this user has no permission."
        yield error(code, message, f"As its owner, run `chmod o+r {shlex.quote(str(path))}`.")


def _check_folders(code: str, what: str, path: Path) -> Iterator[Finding]:
    """Name the outermost folder above `path`, or above its link's target, that is closed."""
    real = Path(os.path.realpath(path))
    for folder in (*reversed(path.absolute().parents), *reversed(real.parents)):
        if folder.is_dir() and not os.access(folder, os.X_OK, effective_ids=True):
            yield error(
                code,
                f"The {what} {path} can't be read, because this user (uid {os.geteuid()}) may not "
                f"enter the folder {folder}, whose mode is {folder.stat().st_mode & 0o777:04o}.",
                f"Copy the {what} to a folder that this user can enter, such as one under /opt. "
                f"Or, as the folder's owner, run `chmod o+x {shlex.quote(str(folder))}`.",
            )
            return
