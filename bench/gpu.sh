#!/usr/bin/env bash
# Builds, tests and measures Lengthwise on a GPU host, with no network.
#
# Usage: bench/gpu.sh [KIT]
#
# The host needs g++, CMake, Ninja, the CUDA toolkit, and a Python (PYTHON, or python3) with a CUDA
# wheel of PyTorch and with transformers. KIT holds the other C++ libraries: make it with
# bench/gpu_kit.sh on a machine that has a network. Without one, CMake looks for them on the host.
# Everything is written to build-gpu/.
set -euo pipefail

# shellcheck source=tools/common.sh
source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../tools/common.sh"

work=$root/build-gpu
python=${PYTHON:-python3}
export PYTHONPATH=$root/python${PYTHONPATH:+:$PYTHONPATH}

if (($# > 1)) || [[ ${1:-} == -* ]]; then
  sed -n '2,/^set /s/^# \{0,1\}//p' "${BASH_SOURCE[0]}" >&2
  exit 2
fi
kit=${1:-}
[[ -z $kit || -f $kit ]] || fail "there is no kit at $kit; make one with bench/gpu_kit.sh"

step "Looking for the GPU"
facts=$("$python" -c '
import torch
if torch.cuda.is_available():
    print("%d.%d" % torch.cuda.get_device_capability())
    print(torch.utils.cmake_prefix_path)
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
') || fail "$python cannot import torch; set PYTHON to one that can"
[[ -n $facts ]] || fail "PyTorch in $python sees no GPU; it needs a CUDA wheel and a driver"
{ read -r architecture && read -r prefixes && read -r description; } <<<"$facts"
echo "$description"

mkdir -p "$work"
if [[ -n $kit ]]; then
  step "Unpacking $kit"
  rm -rf "$work/kit"
  mkdir "$work/kit"
  tar -xf "$kit" -C "$work/kit"
  prefixes="$work/kit;$prefixes"
fi

step "Exporting BERT-base beside the build; its log is $work/export.log"
{
  "$python" "$root/bench/gpu_measure.py" weights "$work/bert-source"
  exec "$python" -m lengthwise.exporter "$work/bert-source" "$work/bert" \
    --device cuda --dtype float16
} >"$work/export.log" 2>&1 &
exporter=$!
trap 'kill "$exporter" 2>/dev/null || true' EXIT

step "Building"
cmake -S "$root" -B "$work" -G Ninja -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_PREFIX_PATH="$prefixes" -DTORCH_CUDA_ARCH_LIST="$architecture"
ninja -C "$work" -j "$(build_jobs)"

# GPU time is scarce, so failed tests do not stop the measurements.
status=0
step "Running the GPU tests"
ctest --test-dir "$work" -L gpu --no-tests=error --output-on-failure || status=1

step "Waiting for the export"
exported=0
wait "$exporter" || exported=$?
trap - EXIT
cat "$work/export.log"
((exported == 0)) || fail "the export failed"

step "Serving BERT-base"
BUILD_BIN=$work/bin "$python" "$root/bench/gpu_measure.py" serve "$work/bert-source" "$work/bert"
((status == 0)) || fail "the GPU tests failed; see above"
step "Passed on $description"
