# Frozen: add nothing here. It is all that runs the inline PTX without a GPU, and it goes once a GPU
# has run the tests.

# The objects that nvcc made, with an interpreter of their SASS in place of the CUDA runtime.
mortar_internal_objects(mortar_sass_interpreter control.cc floats.cc integers.cc launch.cc listing.cc
                        memory.cc)
target_compile_definitions(mortar_sass_interpreter PRIVATE MORTAR_BACKEND=gpu)
target_compile_options(mortar_sass_interpreter PRIVATE -frounding-math)
target_link_libraries(mortar_sass_interpreter PRIVATE mortar_reference CUDA::cudart_static)

set(kernels "$<FILTER:$<TARGET_OBJECTS:mortar_gpu_kernels>,EXCLUDE,runtime\\.cu>")
add_library(mortar_sass INTERFACE)
mortar_assemble(mortar_sass INTERFACE ${kernels} $<TARGET_OBJECTS:mortar_gpu_host>
                $<TARGET_OBJECTS:mortar_sim_threads> $<TARGET_OBJECTS:mortar_sass_interpreter>)
target_link_libraries(mortar_sass INTERFACE Boost::context CUDA::cudart_static)
target_link_options(mortar_sass INTERFACE
                    LINKER:--wrap=cudaLaunchKernel,--wrap=__cudaRegisterFunction)

mortar_test_program(mortar_tests_sass mortar_sass mortar_test_cases mortar_test_main)
mortar_test_program(mortar_golden_sass mortar_sass mortar_golden_main)
mortar_test_program(mortar_sass_costs mortar_sass)
target_sources(mortar_sass_costs PRIVATE costs.cc)
mortar_warnings(mortar_sass_costs)
