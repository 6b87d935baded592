# Shared, so that Python can load it with torch.ops.load_library.
add_library(lengthwise_ops SHARED)
lengthwise_configure(lengthwise_ops TORCH
  SOURCES checks.cc pack.cc pad.cc registration.cc reshape.cc windows.cc)
target_link_options(lengthwise_ops PRIVATE LINKER:--no-undefined)

# A program may need the library only for its registrations, which --as-needed cannot see.
target_link_options(lengthwise_ops INTERFACE
  "LINKER:--push-state,--no-as-needed,$<TARGET_FILE:lengthwise_ops>,--pop-state")
