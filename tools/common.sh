# shellcheck shell=bash
# What the development scripts share. Source it. Progress goes to stderr, so that stdout belongs
# to the command that the user asked for.

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
environment=$root/.cache/env
# What users run, relative to the build directory.
# shellcheck disable=SC2034
programs=(bin/lengthwise bin/lengthwise-client lib/liblengthwise_ops.so lengthwise_export)

step() {
  echo "==> $*" >&2
}

fail() {
  echo "error: $*" >&2
  exit 1
}

# Puts the environment's tools first, and keeps the user's own Python packages out.
enter_environment() {
  export PATH=$root/build/bin:$environment/bin:$PATH
  export CC=$environment/bin/gcc CXX=$environment/bin/g++
  export CMAKE_PREFIX_PATH=$environment
  # For the harness, which benchmarks and examples borrow from the tests.
  export PYTHONPATH=$root/tests:$root/bench${PYTHONPATH:+:$PYTHONPATH}
  export PYTHONNOUSERSITE=1
  unset PYTHONHOME
}

# Prints the path of micromamba, mamba or conda, and downloads the first if there is none.
find_installer() {
  local name
  # A shell set up for one of these may hold it as a function, and name the program in a variable.
  for name in micromamba "${MAMBA_EXE:-}" mamba conda "${CONDA_EXE:-}"; do
    type -P "$name" && return
  done
  [[ -x $root/.cache/micromamba ]] || "$root/tools/fetch-micromamba" "$root/.cache/micromamba" ||
    return
  echo "$root/.cache/micromamba"
}

# One job per core, within a container's limits, and 2 GiB for each: a file that includes LibTorch
# or gRPC can take most of that.
build_jobs() {
  local jobs kib limit quota period
  # nproc would otherwise answer with OpenMP's settings.
  jobs=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
  kib=$(awk '/^MemAvailable:/ {print $2}' /proc/meminfo)
  if read -r quota period 2>/dev/null </sys/fs/cgroup/cpu.max && [[ $quota != max ]]; then
    quota=$(((quota + period - 1) / period))
    jobs=$((quota < jobs ? quota : jobs))
  fi
  if read -r limit 2>/dev/null </sys/fs/cgroup/memory.max && [[ $limit != max ]]; then
    kib=$((limit / 1024 < kib ? limit / 1024 : kib))
  fi
  limit=$((kib / (2 * 1024 * 1024)))
  jobs=$((limit < jobs ? limit : jobs))
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$((jobs > 0 ? jobs : 1))}"
}

# For an environment that has PyTorch's CUDA wheel, after enter_environment.
use_cuda_wheel() {
  export CUDA_HOME=$environment/cuda PATH=$environment/cuda/bin:$PATH
  CMAKE_PREFIX_PATH+=:$(echo "$environment"/lib/python3.??/site-packages/torch/share/cmake)
  # LibTorch's CMake package insists on one. No kernel is compiled here, so it limits nothing.
  export TORCH_CUDA_ARCH_LIST=9.0
}

# Builds the named targets, or all of them. Ninja configures again by itself when it has to.
build() {
  local options=()
  if [[ -n ${CI:-} ]] && ! grep -qs '^LENGTHWISE_WERROR:BOOL=ON' "$root/build/CMakeCache.txt"; then
    options+=(-DLENGTHWISE_WERROR=ON)
  fi
  # The binding needs the Python packages, which an image's build does without.
  if [[ -e $environment/.pip-stamp ]] &&
    ! grep -qs '^LENGTHWISE_BUILD_PYTHON:BOOL=ON' "$root/build/CMakeCache.txt"; then
    options+=(-DLENGTHWISE_BUILD_PYTHON=ON)
  fi
  if [[ ! -f $root/build/build.ninja || ${#options[@]} -gt 0 ]]; then
    step "Configuring"
    cmake -S "$root" -B "$root/build" -G Ninja --log-level=WARNING "${options[@]}" >&2
  fi
  step "Building"
  # A terminal gets one line that counts, but a log would get a line for each file.
  options=()
  [[ -t 2 ]] || options=(--quiet)
  ninja -C "$root/build" -j "$(build_jobs)" "${options[@]}" "$@" >&2
}
