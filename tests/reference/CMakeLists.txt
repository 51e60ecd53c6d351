# Needs only mortar's headers, so that one build of it serves every back end.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(mortar_reference OBJECT ${sources})
target_include_directories(mortar_reference PUBLIC .. ${PROJECT_SOURCE_DIR}/include)
target_compile_features(mortar_reference PUBLIC cxx_std_20)
# Test inputs must have the same bits whether or not the processor has fma.
target_compile_options(mortar_reference PUBLIC -ffp-contract=off)
mortar_warnings(mortar_reference)
