add_subdirectory(client)
add_subdirectory(core)
add_subdirectory(fuzz)
add_subdirectory(kernels)
