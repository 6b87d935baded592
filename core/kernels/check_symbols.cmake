# Fails if OBJECT, which was compiled for the instruction set ISA, offers the linker a function that
# another file might define too. Run with -P, and NM set to that program.
execute_process(COMMAND ${NM} --defined-only --extern-only ${OBJECT}
  OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [TW] [^\n]+" functions "${listing}")

# A name that holds the build's namespace is its own, if only in a template's argument.
string(LENGTH ${ISA} length)
list(FILTER functions EXCLUDE REGEX "(10lengthwise7kernels|S[0-9A-Z]*_)${length}${ISA}")
# Clang's helper only calls std::terminate.
list(FILTER functions EXCLUDE REGEX "__clang_call_terminate")

if(functions)
  list(JOIN functions "\n" functions)
  message(FATAL_ERROR "The whole program might run these with ${ISA} instructions:\n${functions}\n"
    "core/kernels/variant.cc says what the kernels may call.")
endif()
