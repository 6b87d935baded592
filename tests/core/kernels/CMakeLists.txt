lengthwise_test(kernels_test
  SOURCES attention_test.cc balance_test.cc builds.cc dispatch_test.cc elementwise_test.cc
          filter_test.cc layer.cc matrix_test.cc normalization_test.cc numbers.cc product_test.cc
          recurrence_test.cc sharing_test.cc winograd_test.cc
  LINKS lengthwise_kernels)
# Most of a file's time goes to GoogleTest's headers.
set_target_properties(kernels_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# Under ASan only AMX is emulated, since only it reads and writes more than the others.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" AND NOT LENGTHWISE_SANITIZER STREQUAL "thread")
  if(NOT LENGTHWISE_SANITIZER)
    lengthwise_kernels_build(kernels_test emulated.cc emulated_avx2_vnni
      -DEMULATE_AVX2_VNNI -march=haswell)
    lengthwise_kernels_build(kernels_test emulated.cc emulated_avx512_bf16
      -DEMULATE_AVX512_BF16 -march=cascadelake)
  endif()
  lengthwise_kernels_build(kernels_test emulated.cc emulated_amx -march=cascadelake)
endif()
