find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

Python_add_library(mortar_python MODULE argument_reader.cc module.cc numpy.cc schemas.cc torch.cc)
target_compile_definitions(mortar_python PRIVATE Py_LIMITED_API=0x030B0000)
target_include_directories(mortar_python PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(mortar_python PRIVATE mortar_objects ${CMAKE_DL_LIBS})
mortar_warnings(mortar_python)

# Only the entry point is exported, so a libmortar of another version can share the process.
target_link_options(mortar_python PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(mortar_python PROPERTIES
  OUTPUT_NAME _native
  SUFFIX .abi3.so
  CXX_VISIBILITY_PRESET hidden
  LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")

if(SKBUILD)
  install(TARGETS mortar_python LIBRARY DESTINATION mortar COMPONENT python)
endif()
