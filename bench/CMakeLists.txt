# The libraries that `mortar bench` loads. The floor is part of the Python package; the drivers need
# Google Benchmark, so they are built in a checkout only.

find_package(OpenMP REQUIRED COMPONENTS CXX)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

function(mortar_bench_library name kind)
  add_library(${name} ${kind} ${ARGN})
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(${name} PRIVATE OpenMP::OpenMP_CXX)
  mortar_warnings(${name})
endfunction()

mortar_bench_library(mortar_floor MODULE floor.cc)
if(TARGET mortar_python)
  add_dependencies(mortar_python mortar_floor)
endif()
if(SKBUILD)
  install(TARGETS mortar_floor LIBRARY DESTINATION mortar/bench COMPONENT python)
endif()

if(NOT MORTAR_BENCHMARKS)
  return()
endif()

add_executable(mortar_busy_cores busy_cores.cc)
target_link_libraries(mortar_busy_cores PRIVATE mortar)
mortar_warnings(mortar_busy_cores)

find_package(benchmark 1.6.1 REQUIRED)
mortar_bench_library(mortar_driver_core OBJECT driver.cc)
target_link_libraries(mortar_driver_core PUBLIC mortar benchmark::benchmark)

mortar_bench_library(mortar_driver MODULE layers.cc cpp_calls.cc)
target_include_directories(mortar_driver PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(mortar_driver PRIVATE mortar_driver_core)
add_custom_target(mortar_bench DEPENDS mortar_floor mortar_driver)

find_package(dnnl 3.13 CONFIG QUIET)
if(dnnl_FOUND)
  mortar_bench_library(mortar_onednn MODULE onednn.cc)
  target_link_libraries(mortar_onednn PRIVATE mortar_driver_core DNNL::dnnl)
  # CMake warns of the libgomp beside oneDNN, but the process has loaded PyTorch's by then.
  set_target_properties(mortar_onednn PROPERTIES SKIP_BUILD_RPATH ON)
  target_link_options(mortar_onednn PRIVATE
    "LINKER:-rpath,$<TARGET_FILE_DIR:mortar>:$<TARGET_FILE_DIR:DNNL::dnnl>")
  add_dependencies(mortar_bench mortar_onednn)
endif()

find_library(LLAMA_LIBRARY llama HINTS ${LLAMA_PREFIX}/lib NO_DEFAULT_PATH)
if(LLAMA_LIBRARY)
  mortar_bench_library(mortar_llama MODULE llama.cc)
  target_include_directories(mortar_llama SYSTEM PRIVATE ${LLAMA_PREFIX}/include)
  target_link_libraries(mortar_llama PRIVATE mortar_driver_core ${LLAMA_LIBRARY})
  set_target_properties(mortar_llama PROPERTIES SKIP_BUILD_RPATH ON)
  target_link_options(mortar_llama PRIVATE
    "LINKER:-rpath,$<TARGET_FILE_DIR:mortar>:${LLAMA_PREFIX}/lib")
  add_dependencies(mortar_bench mortar_llama)
endif()
