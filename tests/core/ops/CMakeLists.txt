lengthwise_test(ops_test TORCH SOURCES ops_test.cc LINKS lengthwise_ops)

# Calls nothing in the library, like a program that only runs models.
add_executable(ops_link_test link_test.cc)
target_link_libraries(ops_link_test PRIVATE lengthwise_ops ${CMAKE_DL_LIBS})
target_link_options(ops_link_test BEFORE PRIVATE LINKER:--as-needed)
set_target_properties(ops_link_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_test(NAME ops_link_test COMMAND ops_link_test)
