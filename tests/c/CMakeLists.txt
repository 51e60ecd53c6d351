find_package(GTest REQUIRED)

add_library(mortar_through_c OBJECT through_c.cc)
target_include_directories(mortar_through_c PUBLIC .)
target_link_libraries(mortar_through_c PUBLIC mortar mortar_test_support)
target_compile_options(mortar_through_c PRIVATE -O1)
mortar_warnings(mortar_through_c)

mortar_test_program(mortar_c_tests mortar_through_c GTest::gmock GTest::gtest_main)
target_sources(mortar_c_tests PRIVATE operators_test.cc runtime_test.cc)
# GoogleTest's macros are slow to optimise.
target_compile_options(mortar_c_tests PRIVATE -O0)
mortar_warnings(mortar_c_tests)
add_test(NAME c.interface COMMAND mortar_c_tests --gtest_brief=1)
set_tests_properties(c.interface PROPERTIES LABELS "cpu;c")

if(BUILD_SHARED_LIBS)
  add_test(NAME c.exports COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_exports.sh $<TARGET_FILE:mortar>)
  set_tests_properties(c.exports PROPERTIES LABELS "cpu;c")
endif()
