find_package(GTest REQUIRED)

add_executable(mortar_c_tests attention_operators_test.cc row_operators_test.cc runtime_test.cc)
target_include_directories(mortar_c_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(mortar_c_tests PRIVATE mortar GTest::gmock GTest::gtest_main)
# GoogleTest's macros are slow to optimise.
target_compile_options(mortar_c_tests PRIVATE -O0)
mortar_warnings(mortar_c_tests)
add_test(NAME c.interface COMMAND mortar_c_tests --gtest_brief=1)
set_tests_properties(c.interface PROPERTIES LABELS "cpu;c")

if(BUILD_SHARED_LIBS)
  add_test(NAME c.exports COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_exports.sh $<TARGET_FILE:mortar>)
  set_tests_properties(c.exports PROPERTIES LABELS "cpu;c")
endif()
