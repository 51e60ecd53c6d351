# One set of test objects serves every back end: it is linked once against the library, where the
# environment picks a CPU path or a real GPU, and once against the simulator.
find_package(GTest REQUIRED)
if(NOT TARGET mortar_reference)
  add_subdirectory(../reference ../reference)
endif()

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(mortar_test_support OBJECT ${support_sources})
target_include_directories(mortar_test_support PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(mortar_test_support PUBLIC mortar_reference)

add_library(mortar_test_main OBJECT testing.cc)
add_library(mortar_test_cases OBJECT
  accuracy_test.cc errors_test.cc faults_test.cc formats_test.cc gpu_test.cc
  invariance_test.cc property_test.cc)
# Apart, because the interpreter of SASS cannot run them.
add_library(mortar_selection_cases OBJECT
  moe_errors_test.cc moe_route_test.cc moe_test.cc sampling_noise_test.cc sampling_rows_test.cc
  sampling_test.cc top_k_test.cc)
add_library(mortar_golden_main OBJECT golden.cc)

if(CMAKE_CUDA_COMPILER)
  find_package(CUDAToolkit REQUIRED)
  target_sources(mortar_test_cases PRIVATE cuda_test.cc)
  target_compile_definitions(mortar_test_support PRIVATE MORTAR_TEST_CUDA)
  target_link_libraries(mortar_test_support PUBLIC CUDA::cudart_static)
endif()

function(mortar_test_program name)
  add_executable(${name})
  target_link_libraries(${name} PRIVATE mortar_test_support mortar_reference ${ARGN})
endfunction()

mortar_test_program(mortar_tests mortar mortar_test_cases mortar_selection_cases mortar_test_main)
mortar_test_program(mortar_golden mortar mortar_golden_main)
# A program of its own, because it replaces malloc, as sanitizers do too.
mortar_test_program(mortar_memory_tests mortar mortar_test_main)
target_sources(mortar_memory_tests PRIVATE heap.cc memory_test.cc)
# And this one, because it counts and stops the threads of its process.
mortar_test_program(mortar_thread_tests mortar mortar_test_main OpenMP::OpenMP_CXX TBB::tbb)
target_sources(mortar_thread_tests PRIVATE threads_test.cc)
if(TARGET mortar_sim)
  mortar_test_program(mortar_tests_sim mortar_sim mortar_test_cases mortar_selection_cases
                      mortar_test_main)
  mortar_test_program(mortar_golden_sim mortar_sim mortar_golden_main)
endif()

target_link_libraries(mortar_golden_main PUBLIC mortar_test_support)
target_link_libraries(mortar_test_main PUBLIC mortar_test_support GTest::gtest Threads::Threads)
target_link_libraries(mortar_test_cases PUBLIC mortar_test_main)
target_link_libraries(mortar_selection_cases PUBLIC mortar_test_main)
foreach(target mortar_test_support mortar_test_main mortar_test_cases mortar_selection_cases
               mortar_golden_main mortar_memory_tests mortar_thread_tests)
  mortar_warnings(${target})
  # Only the reference's loops need speed, and GoogleTest's macros are slow to optimise.
  target_compile_options(${target} PRIVATE -O1)
endforeach()

# Runs the operator tests and the golden hashes on one back end. The rest are environment settings.
function(mortar_test_back_end label name suffix filter)
  add_test(NAME ${name}.operators COMMAND mortar_tests${suffix} --gtest_brief=1 --gtest_filter=${filter})
  add_test(NAME ${name}.golden
           COMMAND mortar_golden${suffix} ${CMAKE_CURRENT_SOURCE_DIR}/golden_hashes.txt)
  set_tests_properties(${name}.operators ${name}.golden PROPERTIES
    LABELS ${label} SKIP_RETURN_CODE 77 ENVIRONMENT "${ARGN}")
endfunction()

foreach(isa scalar avx2 avx512 neon)
  mortar_test_back_end(cpu ${isa} "" "-OnGpu*:OnCuda*" MORTAR_ISA=${isa})
endforeach()
add_test(NAME memory COMMAND mortar_memory_tests --gtest_brief=1)
add_test(NAME threads COMMAND mortar_thread_tests --gtest_brief=1)
set_tests_properties(memory threads PROPERTIES LABELS cpu)
set_tests_properties(threads PROPERTIES SKIP_REGULAR_EXPRESSION "one processor needs no workers")

if(TARGET mortar_sim)
  foreach(warp 32 64)
    foreach(order forward reverse)
      set(filter "-OnCpu*:OnCuda*")
      # Sampling and experts are slow to simulate, and take each warp size and order once.
      if("${warp}.${order}" MATCHES "32.reverse|64.forward")
        string(APPEND filter ":Sampling*:*/sample:*/filter_logits:*/logprobs:*/*softmax"
                             ":Moe*:TopK*:*/moe_*:*/top_k_indices")
      endif()
      mortar_test_back_end(gpu-sim sim.warp${warp}.${order} _sim "${filter}"
                           MORTAR_SIM_WARP=${warp} MORTAR_SIM_ORDER=${order})
    endforeach()
  endforeach()
  mortar_test_back_end(gpu-sim sim.one_block _sim "Accuracy.*" MORTAR_SIM_BLOCKS=1)
endif()

if(CMAKE_CUDA_COMPILER)
  mortar_test_back_end(gpu cuda "" "-OnCpu*" MORTAR_TEST_DEVICE=gpu)
  # Alone in a process, so that the capture is mortar's very first call there.
  add_test(NAME cuda.first_call
           COMMAND mortar_tests --gtest_filter=OnCuda.AGraphOfTheFirstCall*/qk_norm_rope_cache)
  set_tests_properties(cuda.first_call PROPERTIES LABELS gpu ENVIRONMENT MORTAR_TEST_DEVICE=gpu)
endif()
