add_subdirectory(annotation)
add_subdirectory(ops)
add_subdirectory(rows)
