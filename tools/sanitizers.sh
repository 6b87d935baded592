# shellcheck shell=bash
# What tools/sanitize and tools/fuzz share. Source it.

# shellcheck source=tools/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
enter_environment

symbolizer=external_symbolizer_path=$environment/x86_64-conda-linux-gnu/bin/addr2line
# The prebuilt libraries grow containers without telling ASan. Options that the user set come last,
# and so win.
export ASAN_OPTIONS=detect_container_overflow=0:$symbolizer:${ASAN_OPTIONS:-}
export UBSAN_OPTIONS=print_stacktrace=1:$symbolizer:${UBSAN_OPTIONS:-}
export TSAN_OPTIONS=halt_on_error=1:$symbolizer:${TSAN_OPTIONS:-}

# Builds targets into build-address or build-thread: `build_sanitized address|thread TARGET...`.
build_sanitized() {
  local folder=$root/build-$1
  step "Building with the $1 sanitizer"
  if [[ ! -f $folder/build.ninja ]]; then
    CXX=$environment/bin/clang++-22 cmake -S "$root" -B "$folder" -G Ninja --log-level=ERROR \
      -DLENGTHWISE_SANITIZER="$1" >&2
  fi
  ninja -C "$folder" -j "$(build_jobs)" "${@:2}" >&2
}
