# shellcheck shell=bash
# Makes trt-agent's virtual environment. Sourced by the scripts beside this folder.

repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

die() {
  echo "error: $*" >&2
  exit 3
}

is_jetson() {
  [[ -e /etc/nv_tegra_release ]] || grep -qsa tegra /proc/device-tree/compatible
}

# JetPack's TensorRT is installed for the system's Python alone.
find_python() {
  local python=${PYTHON:-$(is_jetson && echo /usr/bin/python3 || echo python3)}
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null ||
    die "$python is missing or older than 3.10. Set PYTHON to a newer one; a Jetson needs JetPack 6 or later."
  echo "$python"
}

# Prints the major and minor version of the CUDA toolkit, such as 12.6, or nothing.
cuda_version() {
  local library
  for library in /usr/local/cuda/lib64/libcudart.so.1[23].*.*; do
    [[ $library =~ \.so\.([0-9]+\.[0-9]+) && -e $library ]] && echo "${BASH_REMATCH[1]}" && return
  done
  return 0
}

# Prints the extra that this machine needs to run engines, or nothing.
gpu_extra() {
  local cuda
  if is_jetson; then
    cuda=$(cuda_version)
    [[ -n $cuda ]] || die "CUDA isn't in /usr/local/cuda. Run: sudo apt install nvidia-jetpack"
    echo "cu${cuda%%.*}"
  elif [[ -e /dev/nvidiactl && $(uname -m) == x86_64 ]]; then
    echo rtx
  fi
}

# Prints the requirements that keep pip from breaking what this Python and its CUDA already have.
pins_for() {
  local cuda
  cuda=$(cuda_version)
  # cuda-python must be no newer than the driver.
  [[ $cuda == 12.* ]] && echo "cuda-python==$cuda.*"
  # Packages that were built for numpy 1, as JetPack's OpenCV and PyTorch were, fail with numpy 2.
  [[ $("$1" -c 'import numpy; print(numpy.__version__)' 2>/dev/null) == 1.* ]] && echo "numpy<2"
  return 0
}

# make_venv DIR [--editable] [--extra NAME]... [PIP ARGUMENT]...
make_venv() {
  local venv=$1 python extras options=() editable=() pins=()
  shift
  python=$(find_python) || exit
  extras=$(gpu_extra) || exit
  while (($#)); do
    case $1 in
      --editable) editable=(--editable) ;;
      --extra) extras=${extras:+$extras,}$2 && shift ;;
      *) options+=("$1") ;;
    esac
    shift
  done
  if ! "$venv/bin/python" -m pip --version &>/dev/null; then
    local shared=()
    is_jetson && shared=(--system-site-packages)
    "$python" -m venv --clear "${shared[@]}" "$venv" ||
      die "$python can't make a virtual environment. Run: sudo apt install python3-venv"
    "$venv/bin/python" -m pip install --quiet --upgrade pip || true
  fi
  if is_jetson; then mapfile -t pins < <(pins_for "$python"); fi
  "$venv/bin/python" -m pip install --quiet "${options[@]}" "${pins[@]}" \
    "${editable[@]}" "$repository${extras:+[$extras]}"
}
