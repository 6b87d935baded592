set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS openapi.json)
file(READ openapi.json OPENAPI_DOCUMENT)
string(CONFIGURE "${OPENAPI_DOCUMENT}" OPENAPI_DOCUMENT @ONLY)
configure_file(openapi_document.h.in ${PROJECT_BINARY_DIR}/generated/server/http/openapi_document.h @ONLY)

# It has no sockets, so that little has to be built to fuzz it.
lengthwise_library(lengthwise_http_routes
  SOURCES about.cc call.cc choice.cc compression.cc errors.cc infer.cc
          open_inference.cc openai.cc origins.cc pipeline.cc request_parser.cc rerank.cc route_codec.cc router.cc
          tei.cc text_codec.cc tokenize.cc
  LINKS lengthwise_describe absl::random_random)
target_include_directories(lengthwise_http_routes PRIVATE ${PROJECT_BINARY_DIR}/generated)

lengthwise_library(lengthwise_http
  SOURCES connection.cc listener.cc
  LINKS lengthwise_http_routes lengthwise_net OpenSSL::SSL)
lengthwise_seldom_run(about.cc listener.cc open_inference.cc)
