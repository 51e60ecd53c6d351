# HIP is compiled by the C++ compiler, which must be a Clang with the AMDGPU target.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR "MORTAR_GPU=hip needs Clang as the C++ compiler, such as ROCm's amdclang++")
endif()
set(MORTAR_ROCM /opt/rocm CACHE PATH "Holds HIP's include and lib folders")
set(MORTAR_ROCM_DEVICE_LIBS ${MORTAR_ROCM}/amdgcn/bitcode CACHE PATH "ROCm's device libraries")
find_library(MORTAR_HIP_RUNTIME amdhip64 HINTS ${MORTAR_ROCM}/lib REQUIRED)

set(architectures ${MORTAR_GPU_ARCHITECTURES})
if(architectures STREQUAL "all")
  set(architectures gfx90a gfx942 gfx1100 gfx1151)
elseif(NOT architectures)
  set(architectures gfx942)
endif()
list(TRANSFORM architectures PREPEND --offload-arch=)

set_source_files_properties(${units} PROPERTIES LANGUAGE CXX)
target_compile_options(mortar_gpu_kernels PRIVATE
  "SHELL:-x hip" ${architectures} --rocm-path=${MORTAR_ROCM}
  --rocm-device-lib-path=${MORTAR_ROCM_DEVICE_LIBS}
  -fno-gpu-flush-denormals-to-zero -fhip-fp32-correctly-rounded-divide-sqrt)
# A large lambda would otherwise stay a function, and all that it captures would go to the stack.
target_compile_options(mortar_gpu_kernels PRIVATE "SHELL:-mllvm -amdgpu-inline-max-bb=0"
                                                  "SHELL:-mllvm -inline-threshold=100000")
target_include_directories(mortar_gpu_kernels SYSTEM PRIVATE ${MORTAR_ROCM}/include)
if(MORTAR_FORBID_SPILLS)
  target_compile_options(mortar_gpu_kernels PRIVATE -Rpass-analysis=kernel-resource-usage
                                                    -fno-caret-diagnostics)
endif()
set(MORTAR_GPU_LIBRARIES ${MORTAR_HIP_RUNTIME})
