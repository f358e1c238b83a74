"""Files named by their hash: ONNX models, their weights, samples and references."""

import hashlib
import os
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import TracebackType

from trt_agent.device.page_cache import drop_from_page_cache
from trt_agent.findings import Failure, error
from trt_agent.hashing import CHUNK, sha256_of
from trt_agent.spec.model import ModelSpec
from trt_agent.store.atomic import move_into_place
from trt_agent.store.integrity import intact
from trt_agent.store.layout import Layout
from trt_agent.store.records import Origin


class IncomingBlob:
    """A blob that is being written. It is kept only if `finish` finds the expected hash."""

    def __init__(self, layout: Layout, sha256: str) -> None:
        self._target = layout.blobs / sha256
        self._aside = layout.scratch / secrets.token_hex(8)
        self._file = self._aside.open("xb")
        self._digest = hashlib.sha256()

    def __enter__(self) -> "IncomingBlob":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, _: object, traceback: TracebackType | None
    ) -> None:
        self._aside.unlink(missing_ok=True)
        self._file.close()

    def write(self, chunk: bytes | bytearray) -> None:
        self._digest.update(chunk)
        self._file.write(chunk)

    def finish(self) -> None:
        if self._digest.hexdigest() != self._target.name:
            message = (
                f"the content has the hash {self._digest.hexdigest()}, not {self._target.name}"
            )
            raise Failure(error("hash-mismatch", message, "Send it again once it is complete."))
        self._file.flush()
        move_into_place(self._aside, self._target)
        drop_from_page_cache([self._target])


class Blobs:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def path(self, sha256: str) -> Path:
        return self._layout.blobs / sha256

    def claim(self, sha256: str) -> bool:
        """Return True if the blob is here, and protect it from collection as if just uploaded."""
        try:
            os.utime(self.path(sha256))
        except FileNotFoundError:
            return False
        return True

    def receive(self, sha256: str) -> IncomingBlob:
        return IncomingBlob(self._layout, sha256)

    def copy_in(self, source: Path, sha256: str) -> None:
        """Copy a file into the store. A link won't do, because its owner may write over it."""
        with source.open("rb") as file, self.receive(sha256) as incoming:
            while chunk := file.read(CHUNK):
                incoming.write(chunk)
            incoming.finish()

    def move_in(self, folder: Path) -> dict[str, str]:
        """Move in the files under a scratch folder, and return the hash of each."""
        paths = sorted(filter(Path.is_file, folder.rglob("*")))
        files = {str(path.relative_to(folder)): sha256_of(path) for path in paths}
        for name, sha256 in files.items():
            move_into_place(folder / name, self.path(sha256))
            self.claim(sha256)
        return files

    def intact(self, blobs: Iterable[str]) -> bool:
        """Return True if every blob has its hash. A damaged one is moved aside."""
        lost = [sha256 for sha256 in set(blobs) if not intact(self.path(sha256), sha256)]
        for path in filter(Path.exists, map(self.path, lost)):
            self._layout.move_aside(path)
        return not lost

    def link(self, files: Mapping[str, str], folder: Path) -> Path:
        """Fill a folder with hard links to blobs. A lost blob is left out.

        ONNX Runtime follows no symbolic link out of a model's folder, so those are used only
        outside the store, where a hard link is impossible.
        """
        folder.mkdir(exist_ok=True)
        link = os.link if folder.is_relative_to(self._layout.root) else os.symlink
        for name, sha256 in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if self.path(sha256).exists():
                link(self.path(sha256), folder / name)
        return folder

    def lay_out(self, origin: Origin, folder: Path) -> ModelSpec:
        """Link an origin's blobs under `folder`, and return a spec that names those files."""
        paths: dict[str, object] = {}
        for key, subfolder, graph, weights in (
            ("onnx", "model", origin.onnx, origin.weights),
            ("reference", "reference", origin.reference, origin.reference_weights),
        ):
            if graph:
                name = (getattr(origin.spec, key) or Path("model.onnx")).name
                while any(path.partition("/")[0] == name for path in weights):
                    name = f"_{name}"
                paths[key] = self.link({name: graph} | weights, folder / subfolder) / name
        if origin.calibration_cache:
            cache = {"calibration.cache": origin.calibration_cache}
            paths["calibration_cache"] = self.link(cache, folder) / "calibration.cache"
        for key, files in (("samples", origin.samples), ("calibrate", origin.calibrate)):
            if files:
                inputs = self.link(files, folder / key)
                tops = sorted({path.partition("/")[0] for path in files})
                paths[key] = (*getattr(origin.spec, key), *(inputs / top for top in tops))
        return origin.spec.model_copy(update=paths)
