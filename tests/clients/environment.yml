# Other people's clients, apart from the development environment, whose versions they would change.
channels: [conda-forge, nodefaults]
dependencies:
  - grpcurl
  - libstdcxx
  - pip
  - python=3.12
  # perf_analyzer needs a newer C library than some hosts have, so it runs on this one.
  - sysroot_linux-64=2.39
  - pip:
      - kserve==0.21.0
