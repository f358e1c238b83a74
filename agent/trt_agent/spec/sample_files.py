"""Chooses which of the user's files are used as samples.

The worker and `deploy` both choose here, so `deploy` sends exactly the files that `build` reads.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from trt_agent.findings import Failure, Finding, error, info, warning

ItemT = TypeVar("ItemT")

CHECKED_SAMPLES = 32
"""This many samples are held to the tolerances. The others count only towards the agreement."""
MAX_SAMPLES = 256
"""The reference is computed on the CPU for every sample, which is slow."""
MAX_CALIBRATION_SAMPLES = 1024
IMAGE_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF")
"""As Pillow names them."""
SUPPORTED = "JPEG, PNG, BMP, WebP or TIFF images, WAV files, or .npy or .npz arrays"

_IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"}
_IMAGE_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|BM.{4}\0{4}|RIFF.{4}WEBP|II[*+]\0|MM\0[*+]", re.S
)
_WAV_SIGNATURE = re.compile(rb"(RIFF|RIFX|RF64).{4}WAVE", re.S)
# Camera raw files have TIFF's signature, and Pillow would read only their small preview.
_RAW_SUFFIXES = {".dng", ".cr2", ".nef", ".arw", ".pef", ".srw"}
_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}
_MAX_NAMED = 8
_MAX_NAME_LENGTH = 60
"""The daemon takes names of 255 bytes, and one character can need four."""


@dataclass(frozen=True)
class SampleSelection:
    """Each path in `used` is one sample: a file, or a test_data_set_N folder of the ONNX zoo."""

    used: tuple[Path, ...]
    checked: tuple[Path, ...]
    """Those of `used` that are held to the tolerances."""
    found: int
    unsupported: tuple[Path, ...]

    @property
    def findings(self) -> Iterator[Finding]:
        """Tell the user what was left out."""
        if self.unsupported:
            yield _unsupported_warning(self.unsupported)
        if self.found > len(self.used):
            yield info(
                "samples-left-out",
                f"{len(self.used)} of the {self.found} samples are used, evenly spread by name.",
                f"To choose them yourself, give at most {len(self.used)} files.",
            )


def select_samples(paths: Sequence[Path], most: int = MAX_SAMPLES) -> SampleSelection:
    """Search the folders among `paths`, and take an even spread if there are too many samples."""
    found: list[Path] = []
    unsupported: list[Path] = []
    for path in paths:
        try:
            samples, others = _search(path)
        except OSError as problem:
            message = f"The sample {problem.filename or path} can't be read: {problem.strerror}."
            raise Failure(error("bad-sample", message, "Check its path and its mode.")) from None
        found += samples
        unsupported += others
    used = even_spread(found, most)
    return SampleSelection(used, even_spread(used, CHECKED_SAMPLES), len(found), tuple(unsupported))


def select_calibration(paths: Sequence[Path]) -> SampleSelection:
    return select_samples(paths, MAX_CALIBRATION_SAMPLES)


def holds_samples(path: Path) -> bool:
    """Return True if a path is a file, or a folder with samples in it that can be read."""
    try:
        return bool(select_samples([path]).used)
    except Failure:
        return False


def even_spread(items: Sequence[ItemT], most: int) -> tuple[ItemT, ...]:
    count = min(len(items), most)
    return tuple(items[index * len(items) // count] for index in range(count))


def is_audio(path: Path) -> bool:
    """Return True if the file's first bytes are those of a WAV file, or else its name is."""
    with suppress(OSError), path.open("rb") as file:
        head = file.read(12)
        if (
            _WAV_SIGNATURE.match(head)
            or _IMAGE_SIGNATURE.match(head)
            or head.startswith((b"\x93NUMPY", b"PK"))
        ):
            return bool(_WAV_SIGNATURE.match(head))
    return path.suffix.lower() in (".wav", ".wave") and not path.is_dir()


def is_image(path: Path) -> bool:
    """Return True if the file's name or its first bytes are those of a supported image."""
    if path.suffix.lower() in _IMAGE_SUFFIXES | _RAW_SUFFIXES:
        return path.suffix.lower() in _IMAGE_SUFFIXES
    try:
        with path.open("rb") as file:
            return bool(_IMAGE_SIGNATURE.match(file.read(12)))
    except OSError:
        return False


def zoo_files(folder: Path) -> list[Path]:
    """Return the tensors in a test_data_set_N folder."""
    return sorted([*folder.glob("input_*.pb"), *folder.glob("output_*.pb")])


def name_samples(samples: Sequence[Path], start: int = 0) -> Iterator[tuple[str, Path]]:
    """Name each file for the store. Numbers keep the order, and separate two files of one name."""
    for number, sample in enumerate(samples, start):
        if sample.is_dir():
            yield from ((f"{number:04}/{file.name}", file) for file in zoo_files(sample))
            continue
        name = "".join(c if c.isprintable() else "_" for c in sample.name[-_MAX_NAME_LENGTH:])
        # The name of an .npy file says which input it is for, so it must stay as it is.
        keeps_name = sample.suffix.lower() == ".npy" and not name.startswith(".")
        yield (f"{number:04}/{sample.name}" if keeps_name else f"{number:04}-{name}"), sample


def _search(path: Path) -> tuple[list[Path], list[Path]]:
    """Return the samples at `path`, and the other files there."""
    if path.is_file():
        return [path], []
    if not path.is_dir():
        why = "is not a file or a folder" if path.exists() else "does not exist"
        raise Failure(error("bad-sample", f"The sample {path} {why}.", "Correct the path."))
    entries = list(_walk(path))
    samples = [entry for entry, is_sample in entries if is_sample]
    others = [entry for entry, is_sample in entries if not is_sample]
    if not samples:
        fix = f"Put {SUPPORTED}, or test_data_set_N folders, in it."
        raise Failure(error("bad-sample", f"{path} holds no samples.", fix, _examples(others)))
    return samples, others


def _walk(folder: Path) -> Iterator[tuple[Path, bool]]:
    """Yield each entry that the user would see in the folder, and whether it is a sample."""
    if (folder / "input_0.pb").exists():
        yield folder, True
        return
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name.lower() in _SYSTEM_FILES:
            continue
        if path.is_dir() and not path.is_symlink():
            yield from _walk(path)
        else:
            is_array = path.suffix.lower() in (".npy", ".npz")
            yield path, path.is_file() and (is_array or is_image(path) or is_audio(path))


def _unsupported_warning(paths: Sequence[Path]) -> Finding:
    kinds = ", ".join(
        f"{n} {kind}" for kind, n in Counter(map(_kind, paths)).most_common(_MAX_NAMED)
    )
    count = "1 file was" if len(paths) == 1 else f"{len(paths)} files were"
    return warning(
        "samples-left-out",
        f"{count} left out of the samples: {kinds}.",
        f"If they are inputs of the model, save them as {SUPPORTED}. "
        "Name a linked folder in `samples` itself.",
        _examples(paths),
    )


def _kind(path: Path) -> str:
    if path.is_symlink() and not path.is_file():
        return "linked folder" if path.is_dir() else "broken link"
    return path.suffix.lower() or "without a suffix"


def _examples(paths: Sequence[Path]) -> list[str]:
    """Name a few paths. One of each kind comes first, so that labels can't hide a lost photo."""
    one_of_each = sorted({_kind(path): path for path in reversed(paths)}.values())
    named = list(dict.fromkeys([*one_of_each, *paths]))[:_MAX_NAMED]
    rest = len(paths) - len(named)
    return [*map(str, named), *([f"and {rest} more"] if rest > 0 else [])]
