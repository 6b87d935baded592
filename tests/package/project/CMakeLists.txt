# A project of someone else's, which knows Lengthwise only as an unpacked tarball.
cmake_minimum_required(VERSION 3.16)
project(outside LANGUAGES CXX)

find_package(lengthwise 0.1 CONFIG REQUIRED)

add_executable(running_sums running_sums.cc)
target_link_libraries(running_sums PRIVATE lengthwise::lengthwise)

add_executable(embed embed.cc)
target_link_libraries(embed PRIVATE lengthwise::client)

# Each library has its own copy of the annotation code, and one program must be able to load both.
add_executable(embed_with_both embed.cc)
target_link_libraries(embed_with_both PRIVATE lengthwise::lengthwise lengthwise::client)
target_link_options(embed_with_both PRIVATE LINKER:--no-as-needed)
