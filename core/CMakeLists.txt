add_subdirectory(annotation)
add_subdirectory(ops)
