add_subdirectory(grpc)

lengthwise_library(lengthwise_server
  SOURCES housekeeping.cc metrics_port.cc server.cc stop_signal.cc
  LINKS lengthwise_grpc prometheus-cpp::pull)
lengthwise_seldom_run(housekeeping.cc metrics_port.cc server.cc stop_signal.cc)
