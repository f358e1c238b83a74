"""The mounts that this process sees."""

import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple


class Mount(NamedTuple):
    source: PurePosixPath
    """The folder or file of its file system that the mount shows."""
    point: PurePosixPath
    kind: str
    options: list[str]


def read_mounts(root: Path) -> list[Mount]:
    try:
        lines = (root / "proc/self/mountinfo").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []
    pattern = r"\S+ \S+ \S+ (\S+) (\S+) .*- (\S+) \S* (\S+)"
    rows = filter(None, (re.fullmatch(pattern, line) for line in lines))
    return [Mount(_path(row[1]), _path(row[2]), row[3], row[4].split(",")) for row in rows]


def _path(text: str) -> PurePosixPath:
    """The kernel writes a space as `\\040`."""
    return PurePosixPath(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), text))
