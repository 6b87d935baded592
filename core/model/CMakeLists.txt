lengthwise_library(lengthwise_model
  SOURCES model.cc options.cc
  LINKS lengthwise_engine lengthwise_probing lengthwise_text)
