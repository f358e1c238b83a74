"""Makes the images with podman, from this machine's own files. No registry is used."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PYTHON = Path(sys.base_prefix)
LIMITS = ("--ulimit", "nofile=1024:1024", "--ulimit", "nproc=1024:1024")
_TOOLS = ("sh", "bash", "cat", "dirname", "ln", "mkdir", "touch", "uname")


def run(*command, check=True, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


class Podman:
    """Keeps its images and containers in a folder of its own."""

    def __init__(self, folder):
        self._command = ["podman", "--runtime", "runc", "--root", folder / "storage"]

    def __call__(self, *arguments, **options):
        return run(*self._command, *arguments, **options)

    def close(self):
        self("rm", "--all", "--force", "--time", "0")
        self("rmi", "--all", "--force")


def make_application_image(podman, folder):
    """Python, ONNX Runtime and the client alone, run by a user who isn't root."""
    root = folder / "root"
    version = f"python{sys.version_info[0]}.{sys.version_info[1]}"
    python, library = (PYTHON / "bin" / version), PYTHON / "lib" / version
    unused = shutil.ignore_patterns("site-packages", "test", "__pycache__", "config-*")
    shutil.copytree(library, _inside(root, library), ignore=unused)
    tools = {Path("/bin", name): shutil.which(name) for name in _TOOLS}
    # apt-get brings in libstdc++, which ONNX Runtime needs.
    programs = [python, *tools.values(), *library.glob("lib-dynload/*.so"), shutil.which("apt-get")]
    shared = re.findall(r"\s(/\S+) \(0x", run("ldd", *programs, check=False).stdout)
    folders = {Path(path).parent for path in shared if Path(path).name == "libc.so.6"}
    names = ("libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1")
    shared += [folder / name for folder in folders for name in names]
    for target, source in ({Path(path): path for path in (python, *shared)} | tools).items():
        shutil.copy(source, _inside(root, target))
    (root / "bin/python3").symlink_to(python)
    shutil.copy(Path(__file__).with_name("application.py"), root)
    (root / "tmp").mkdir(exist_ok=True)
    (root / "tmp").chmod(0o1777)
    packages = ("--target", _inside(root, library / "site-packages"), "--no-compile")
    run(sys.executable, "-m", "pip", "install", *packages, "pip", "onnxruntime", ROOT / "client")
    run("tar", "-C", root, "-cf", folder / "root.tar", ".")
    settings = ("USER 1000", "ENV PATH=/usr/local/bin:/bin", "ENV ORT_DISABLE_TELEMETRY=1")
    changes = [f"--change={each}" for each in (*settings, 'CMD ["python3", "/application.py"]')]
    podman("import", *changes, folder / "root.tar", "localhost/application")


def make_agent_image(podman, folder):
    """Build the Containerfile as the manual does, but with pip's packages from a folder."""
    wheels = folder / "wheels"
    run(sys.executable, "-m", "pip", "download", "--dest", wheels, ROOT, "hatchling")
    podman(
        *("build", "-f", ROOT / "containers/Containerfile", "-t", "localhost/agent", *LIMITS),
        *("--build-arg", "APP_IMAGE=localhost/application", "--network", "none"),
        *("--build-arg", "PIP_OPTIONS=--no-index --find-links /wheels"),
        *("--volume", f"{wheels}:/wheels:ro", "--pull-never", ROOT),
    )


def _inside(root, path):
    inner = root / path.relative_to("/")
    inner.parent.mkdir(parents=True, exist_ok=True)
    return inner
