"""What the sidecar's installer keeps pip from changing."""

import subprocess
import sys

import pytest

from tests.containers.images import ROOT


@pytest.mark.parametrize(("numpy", "is_pinned"), [("1.24.2", True), ("2.1.0", False)])
def test_an_image_with_numpy_1_keeps_it(tmp_path, numpy, is_pinned):
    (tmp_path / "numpy.py").write_text(f"__version__ = {numpy!r}")
    script = 'set -eu; . "$0"; pins_for "$1"'
    command = ["bash", "-c", script, ROOT / "scripts/lib/venv.sh", sys.executable]
    pins = subprocess.check_output(command, cwd=tmp_path, text=True).split()
    assert ("numpy<2" in pins) == is_pinned
