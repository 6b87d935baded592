lengthwise_library(lengthwise_probing
  SOURCES calibration.cc check.cc comparison.cc probe.cc references.cc samples.cc
  LINKS lengthwise_engine)
