#!/usr/bin/env bash
# Builds, tests and measures Lengthwise on a GPU host, with no network.
#
# Usage: bench/gpu.sh [KIT]
#
# The host needs g++, CMake, Ninja, the CUDA toolkit, and a Python (PYTHON, or python3) with a CUDA
# wheel of PyTorch, sentence-transformers, Pillow, matplotlib and prometheus-client. KIT holds the
# other C++ libraries: make it with bench/gpu_kit.sh on a machine that has a network. Without one,
# CMake looks for them on the host.
# Everything is written to build-gpu/, and the benchmark's table and plots to build-gpu/results/.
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
# Otherwise their absence would show only after the build.
"$python" -c 'import PIL, matplotlib, prometheus_client, sentence_transformers' ||
  fail "install sentence-transformers, pillow, matplotlib and prometheus-client for $python"

mkdir -p "$work"
if [[ -n $kit ]]; then
  step "Unpacking $kit"
  rm -rf "$work/kit"
  mkdir "$work/kit"
  tar -xf "$kit" -C "$work/kit"
  prefixes="$work/kit;$prefixes"
fi

step "Exporting BERT-base beside the build; the logs are $work/export-*.log"
models=$work/models
"$python" "$root/bench/gpu_measure.py" weights "$models/source"
exporters=()
for layout in packed padded; do
  "$python" -m lengthwise.exporter "$models/source" "$models/$layout" \
    --device cuda --dtype float16 --layout "$layout" >"$work/export-$layout.log" 2>&1 &
  exporters+=($!)
done
trap 'kill "${exporters[@]}" 2>/dev/null || true' EXIT

step "Building"
cmake -S "$root" -B "$work" -G Ninja -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_PREFIX_PATH="$prefixes" -DTORCH_CUDA_ARCH_LIST="$architecture"
ninja -C "$work" -j "$(build_jobs)"

# GPU time is scarce, so failed tests do not stop the measurements.
status=0
step "Running the GPU tests"
ctest --test-dir "$work" -L gpu --no-tests=error --output-on-failure || status=1

step "Waiting for the exports"
exported=0
for exporter in "${exporters[@]}"; do
  wait "$exporter" || exported=$?
done
trap - EXIT
cat "$work"/export-*.log
((exported == 0)) || fail "an export failed"

export BUILD_BIN=$work/bin
for layout in packed padded; do
  step "Serving BERT-base, $layout"
  "$python" "$root/bench/gpu_measure.py" serve "$models/source" "$models/$layout" || status=1
done

step "Comparing the batching policies"
"$python" "$root/bench/compare.py" --device cuda --models "$models" --output "$work/results" ||
  status=1
((status == 0)) || fail "a test or a measurement failed; see above"
step "Passed on $description"
