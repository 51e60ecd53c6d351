# oneTBB runs the threads of a large CPU call. OpenMP's settings say how many.
find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
set(TBB_FIND_RELEASE_ONLY ON)
# The system's comes before one in a Python environment, which CMake finds through the PATH.
find_package(TBB 2021.5 CONFIG QUIET COMPONENTS tbb NO_SYSTEM_ENVIRONMENT_PATH)
find_package(TBB 2021.5 CONFIG QUIET COMPONENTS tbb)
if(NOT TBB_FOUND)
  message(FATAL_ERROR
    "mortar needs oneTBB 2021.5 or later. Install it (Debian and Ubuntu: `apt install libtbb-dev`; "
    "conda-forge and PyPI: `tbb-devel`), or set TBB_DIR to the folder that holds TBBConfig.cmake.")
endif()

# By the name that outlasts an upgrade of oneTBB.
get_target_property(MORTAR_TBB_LIBRARY TBB::tbb LOCATION)
cmake_path(REPLACE_FILENAME MORTAR_TBB_LIBRARY libtbb.so)
