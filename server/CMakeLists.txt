add_subdirectory(grpc)
add_subdirectory(http)

lengthwise_library(lengthwise_server
  SOURCES first_call.cc housekeeping.cc metrics_port.cc server.cc stop_signal.cc
  LINKS lengthwise_grpc lengthwise_http prometheus-cpp::pull)
lengthwise_seldom_run(first_call.cc housekeeping.cc metrics_port.cc server.cc stop_signal.cc)
