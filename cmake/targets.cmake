function(mortar_warnings target)
  # Option structs are meant to be initialised in part.
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")
endfunction()

function(mortar_internal_objects target)
  add_library(${target} OBJECT EXCLUDE_FROM_ALL ${ARGN})
  target_include_directories(${target} PRIVATE ${mortar_SOURCE_DIR}/include ${mortar_SOURCE_DIR}/src)
  # A fused multiply-add that the source did not ask for would change the results.
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fno-math-errno;$<$<CONFIG:Release>:-O2>>")
  set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden
                        CUDA_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  mortar_warnings(${target})
endfunction()

# Makes `target` the whole library, with the GPU objects that follow `scope`.
function(mortar_assemble target scope)
  foreach(objects IN ITEMS mortar_host ${MORTAR_CPU_OBJECTS})
    target_sources(${target} ${scope} $<TARGET_OBJECTS:${objects}>)
  endforeach()
  target_sources(${target} ${scope} ${ARGN})
  target_link_libraries(${target} ${scope} OpenMP::OpenMP_CXX TBB::tbb Threads::Threads)
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${mortar_SOURCE_DIR}/include>
                                                 $<INSTALL_INTERFACE:include>)
  # Only C++ consumers need C++20; mortar.h is plain C.
  target_compile_features(${target} INTERFACE $<BUILD_INTERFACE:cxx_std_20>)
endfunction()
