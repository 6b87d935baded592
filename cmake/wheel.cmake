# What the wheel holds besides its Python.
install(TARGETS _native DESTINATION lengthwise)
install(TARGETS lengthwise lengthwise-client DESTINATION lengthwise/_engine/bin)
install(TARGETS lengthwise_export lengthwise_ops DESTINATION lengthwise/_engine/lib)
file(GLOB nanobind_license ${nanobind_DIR}/../../nanobind-*.dist-info/licenses/*)
install(FILES ${nanobind_license} DESTINATION lengthwise/_engine/licenses/nanobind)
install(CODE "execute_process(
  COMMAND \"${Python_EXECUTABLE}\" -E -m tools.wheel.vendor \"\${CMAKE_INSTALL_PREFIX}/lengthwise\"
  WORKING_DIRECTORY \"${PROJECT_SOURCE_DIR}\" COMMAND_ERROR_IS_FATAL ANY)")
