name: lengthwise
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libtorch=2.14.1=cpu_mkl*
  - pytorch=2.14.1=cpu_mkl*
  - python=3.13
  - libgrpc=1.83.1
  - libprotobuf=7.35.1
  - libabseil
  - spdlog=1.17
  - prometheus-cpp=1.3
  - yaml-cpp
  - cli11
  - nlohmann_json
  - gtest=1.17
  - gmock=1.17
  - benchmark
  - zlib
  - gxx=15
  - cmake
  - ninja
  - ccache
  - clang-tools=22.1
  - clang-22
  - shellcheck
  - pip
