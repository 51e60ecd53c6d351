if(NOT TARGET mortar_reference)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tests/reference ${PROJECT_BINARY_DIR}/tests/reference)
endif()

add_executable(mortar_demo main.cc harness.cc)
target_link_libraries(mortar_demo PRIVATE mortar::mortar mortar_reference TBB::tbb)
mortar_warnings(mortar_demo)
