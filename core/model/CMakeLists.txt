lengthwise_library(lengthwise_model
  SOURCES model.cc options.cc properties.cc wire_request.cc
  LINKS lengthwise_engine lengthwise_probing lengthwise_tasks)

# Apart from the rest, which builds without LibTorch.
lengthwise_library(lengthwise_loading TORCH
  SOURCES loading/advice.cc loading/batch_memory.cc loading/capture.cc loading/cpu_workers.cc loading/gpu_workers.cc
          loading/loader.cc loading/placement.cc loading/resize.cc loading/verification.cc
          loading/withdrawn.cc
  LINKS lengthwise_model lengthwise_runtime)
