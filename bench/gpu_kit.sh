#!/usr/bin/env bash
# Packs the C++ libraries that a GPU host with no network lacks, for bench/gpu.sh. LibTorch is left
# out, because the host has it in its PyTorch wheel.
#
# Usage: bench/gpu_kit.sh [KIT]    (default: .kit/libraries.tar.xz)
set -euo pipefail

# shellcheck source=tools/common.sh
source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../tools/common.sh"

libraries=(libgrpc libprotobuf libabseil cli11 libboost-headers libopentelemetry-cpp libutf8proc
  libzip nlohmann_json oniguruma prometheus-cpp simdjson spdlog yaml-cpp zlib benchmark gmock gtest)

if (($# > 1)) || [[ ${1:-} == -* ]]; then
  sed -n '2,/^set /s/^# \{0,1\}//p' "${BASH_SOURCE[0]}" >&2
  exit 2
fi
kit=${1:-$root/.kit/libraries.tar.xz}
installer=$(type -P micromamba || type -P "$root/.cache/micromamba") ||
  fail "this needs micromamba; get it with: tools/fetch-micromamba .cache/micromamba"

pinned=()
for library in "${libraries[@]}"; do
  version=$(sed -n "s/^ *- $library=\([^ ]*\).*/\1/p" "$root/environment.yml")
  [[ -n $version ]] || fail "environment.yml pins no version of $library"
  pinned+=("$library=$version")
done

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

step "Installing ${pinned[*]}"
"$installer" create --yes --quiet --always-copy --override-channels --channel conda-forge \
  --prefix "$scratch/kit" "${pinned[@]}"

step "Packing"
# The C++ runtime comes with debugging symbols, which are most of its size.
PATH=$PATH:$environment/bin strip --strip-debug "$(readlink -f "$scratch/kit/lib/libstdc++.so.6")"
# Of Boost only Beast and Asio are used.
boost_used='align|asio|assert|beast|config|core|exception|mp11|optional|predef|smart_ptr|system|type_traits'
find "$scratch/kit/include/boost" -mindepth 1 -maxdepth 1 -type d -regextype posix-extended \
  ! -regex ".*/($boost_used)" -exec rm -r {} +
# Of ICU, curl needs only the core.
rm -r "$scratch"/kit/{include/unicode,lib/libicu{i18n,io,test,tu}.*}
XZ_OPT='--x86 --lzma2=preset=9' tar -cJf "$scratch/kit.tar.xz" -C "$scratch/kit" bin include lib share/cmake
mkdir -p "$(dirname "$kit")"
mv "$scratch/kit.tar.xz" "$kit"
step "Wrote $kit ($(du -h "$kit" | cut -f1))"
