"""Fixtures that are expensive to make, shared by all the processes of one test run."""

import fcntl
import os
import pickle
import tempfile
from pathlib import Path


def made_once(tmp_path_factory, make):
    """Return what `make(folder)` returned in the first process that asked. No test may change it.

    With xdist, a fixture of the session's scope is otherwise made again in each process.
    """
    own = tmp_path_factory.getbasetemp()
    common = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    result = common / f"{make.__module__}.{make.__name__}"
    with result.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if not result.stat().st_size:
            pickle.dump(make(Path(tempfile.mkdtemp(dir=common))), file)
    return pickle.loads(result.read_bytes())
