#!/usr/bin/env bash
# Usage: build.sh BUILD_DIRECTORY TORCH_CMAKE_PREFIX KIT [TARGET...]
# Builds the targets, by default the programs and the GPU's tests. KIT may be empty.
set -euo pipefail
exec >&2

# shellcheck source=tools/common.sh
source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../../tools/common.sh"
work=$1 prefixes=$2 kit=$3 targets=("${@:4}") runtime=
((${#targets[@]} > 0)) || targets=("${programs[@]}" tests/runtime_test)

if [[ -n $kit ]]; then
  if [[ ! $work/kit/.unpacked -nt $kit ]]; then
    rm -rf "$work"/{kit,CMakeCache.txt}
    mkdir -p "$work/kit"
    tar -xf "$kit" -C "$work/kit"
    touch "$work/kit/.unpacked"
  fi
  prefixes="$work/kit;$prefixes"
  # Its libraries need a newer C++ runtime than the host's compiler has.
  runtime=$work/kit/lib/libstdc++.so.6
fi

cmake -S "$root" -B "$work" -G Ninja --log-level=WARNING -DCMAKE_PREFIX_PATH="$prefixes" \
  -DCMAKE_CXX_STANDARD_LIBRARIES="$runtime"
# Not build_jobs: a virtual machine may show little free memory until more is asked for.
ninja -C "$work" -j "${CMAKE_BUILD_PARALLEL_LEVEL:-$(env -u OMP_NUM_THREADS nproc)}" \
  "${targets[@]}"
