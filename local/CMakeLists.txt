lengthwise_library(lengthwise_local SOURCES local_job.cc local_model.cc LINKS lengthwise_load)
