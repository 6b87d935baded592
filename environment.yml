# Compilers and libraries. `./run` installs them into .cache/env, then adds the Python packages of
# pyproject.toml with pip. grpcio is among those: conda-forge's does not resolve beside LibTorch.
name: lengthwise
channels:
  - conda-forge
  - nodefaults
dependencies:
  # LibTorch and gRPC share a process, so they must be built against one protobuf and one abseil.
  - libtorch=2.14.1=cpu_mkl*
  - pytorch=2.14.1=cpu_mkl*
  - libgrpc=1.82.1  # The newest that opentelemetry-cpp is built against.
  - libprotobuf=7.35.1
  - libabseil=20260526

  - cli11=2.7
  - libboost-headers=1.91  # Beast, for HTTP.
  - libopentelemetry-cpp=1.27
  - libutf8proc=2.11
  - libzip=1.11
  - nlohmann_json=3.12
  - oniguruma=6.9  # The regular expressions of Hugging Face's tokenizers.
  - prometheus-cpp=1.3
  - simdjson=4.6
  - spdlog=1.17
  - yaml-cpp=0.8
  - zlib=1.3

  - benchmark=1.9
  - gmock=1.17
  - gtest=1.17

  - gxx=15.3  # Also compiles the models that AOTInductor exports.
  - ccache=4.14
  - cmake=4.4
  - ninja=1.13
  - python=3.13
  - pip

  # Each release formats and warns a little differently.
  - clang-tools=22.1
  - clang-22=22.1  # The builtin headers that clang-tidy needs.
  - shellcheck=0.11
