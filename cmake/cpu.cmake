# One set of kernel objects for each instruction set. Only Highway's headers are used, so the
# library does not need it at run time.
option(MORTAR_FETCH_HIGHWAY "Download Highway if it is not installed" OFF)
set(MORTAR_HIGHWAY_ARCHIVE "" CACHE STRING "What to fetch: a path or URL of Highway's source archive")
find_path(MORTAR_HIGHWAY_INCLUDE_DIR hwy/highway.h)
if(NOT MORTAR_HIGHWAY_INCLUDE_DIR AND MORTAR_FETCH_HIGHWAY)
  include(FetchContent)
  set(origin GIT_REPOSITORY https://github.com/google/highway.git GIT_TAG 1.4.0 GIT_SHALLOW ON)
  if(MORTAR_HIGHWAY_ARCHIVE)
    set(origin URL ${MORTAR_HIGHWAY_ARCHIVE})
  endif()
  FetchContent_Declare(highway ${origin} SOURCE_SUBDIR headers-only)
  FetchContent_MakeAvailable(highway)
  if(NOT EXISTS ${highway_SOURCE_DIR}/hwy/highway.h)
    message(FATAL_ERROR "MORTAR_HIGHWAY_ARCHIVE must hold one folder, with hwy/highway.h in it")
  endif()
  set(MORTAR_HIGHWAY_INCLUDE_DIR ${highway_SOURCE_DIR})
endif()
if(NOT MORTAR_HIGHWAY_INCLUDE_DIR)
  message(FATAL_ERROR
    "mortar needs the headers of Highway 1.0.3 or later. Install them (Debian and Ubuntu: "
    "`apt install libhwy-dev`; conda-forge: `libhwy`), set MORTAR_HIGHWAY_INCLUDE_DIR to the folder "
    "that holds hwy/, or set MORTAR_FETCH_HIGHWAY=ON to download them.")
endif()

set(MORTAR_CPU_OBJECTS)
set(MORTAR_CPU_DEFINITIONS)

# A kernel's stages must become one loop with its values in registers. By default GCC keeps a struct
# of several vectors in memory, and inlines nested lambdas too late to take apart what they capture.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  set(MORTAR_CPU_INLINING)  # Instrumented, each such function would take minutes to compile.
elseif(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set(MORTAR_CPU_INLINING -DMORTAR_FLATTEN --param=sra-max-scalarization-size-Ospeed=1024
                          --param=early-inlining-insns=10000000)
else()  # Clang's `flatten` reaches only one call deep.
  set(MORTAR_CPU_INLINING "SHELL:-mllvm -inline-threshold=100000")
endif()

macro(mortar_cpu_path isa)
  if("${isa}" STREQUAL "scalar" OR "${isa}" IN_LIST MORTAR_ISAS)
    mortar_kernel_units(units ${isa} cpu/backend.hpp cc)
    mortar_internal_objects(mortar_${isa} ${units})
    target_compile_options(mortar_${isa} PRIVATE ${ARGN})
    if(NOT "${isa}" STREQUAL "scalar")  # There it would take most of the build's time.
      target_compile_options(mortar_${isa} PRIVATE ${MORTAR_CPU_INLINING})
    endif()
    # Highway's debug assertions would need its library at run time.
    target_compile_definitions(mortar_${isa} PRIVATE HWY_COMPILE_ONLY_STATIC HWY_DISABLE_PCLMUL_AES
                                                     HWY_IS_DEBUG_BUILD=0)
    target_include_directories(mortar_${isa} SYSTEM PRIVATE ${MORTAR_HIGHWAY_INCLUDE_DIR})
    list(APPEND MORTAR_CPU_OBJECTS mortar_${isa})
    string(TOUPPER MORTAR_WITH_${isa} definition)
    list(APPEND MORTAR_CPU_DEFINITIONS ${definition})
  endif()
endmacro()

mortar_cpu_path(scalar -DMORTAR_SCALAR)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma -mf16c -mbmi -mbmi2)
  mortar_cpu_path(avx2 ${avx2_flags} -mno-avx512f)
  mortar_cpu_path(avx512 ${avx2_flags} -mavx512f -mavx512bw -mavx512cd -mavx512dq -mavx512vl)
else()
  # Highway 1.0 marks its functions +crypto. None of those instructions is used.
  mortar_cpu_path(neon -march=armv8-a+crypto)
endif()
