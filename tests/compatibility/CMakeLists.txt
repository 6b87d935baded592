# The latest release's C++ programs, from the repository's history, against today's headers and libraries.
set(release a83c9fc)
foreach(path examples/protein_ligand.cc tests/package/project/embed.cc)
  cmake_path(GET path STEM name)
  execute_process(COMMAND git show ${release}:${path} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    OUTPUT_VARIABLE text RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    return()  # Without the history, test_release.py says that it is skipped.
  endif()
  file(GENERATE OUTPUT ${name}.cc CONTENT "${text}")
endforeach()

lengthwise_program(released_protein_ligand TORCH
  SOURCES ${CMAKE_CURRENT_BINARY_DIR}/protein_ligand.cc LINKS lengthwise_collection)
lengthwise_program(released_embed
  SOURCES ${CMAKE_CURRENT_BINARY_DIR}/embed.cc LINKS lengthwise_client)
