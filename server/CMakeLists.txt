add_subdirectory(dispatch)
add_subdirectory(net)
add_subdirectory(grpc)
add_subdirectory(http)
add_subdirectory(telemetry)

lengthwise_library(lengthwise_server
  SOURCES first_call.cc housekeeping.cc server.cc stop_signal.cc
  LINKS lengthwise_grpc lengthwise_http lengthwise_telemetry)
lengthwise_seldom_run(first_call.cc housekeeping.cc server.cc stop_signal.cc)

add_subdirectory(cli)
