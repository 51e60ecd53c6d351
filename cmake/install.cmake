# `cmake --install`: the library, its headers, and the files that find_package and pkg-config read.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# A static mortar leaves its runtimes for the program to link. They are named outright, and not
# found again, because they belong to the compilers that built mortar, and a C project has no way to
# look for the C++ ones.
function(mortar_runtimes result)
  set(runtimes)
  foreach(library IN LISTS MORTAR_TBB_LIBRARY MORTAR_GPU_LIBRARIES)
    if(TARGET ${library})
      get_target_property(library ${library} LOCATION)
    endif()
    list(APPEND runtimes ${library})
  endforeach()
  list(APPEND runtimes ${OpenMP_CXX_LIB_NAMES} ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES} ${CMAKE_DL_LIBS} rt)
  list(REMOVE_DUPLICATES runtimes)
  list(REMOVE_ITEM runtimes c gcc gcc_s)
  set(${result} ${runtimes} PARENT_SCOPE)
endfunction()

block()
  mortar_runtimes(runtimes)
  get_target_property(type mortar TYPE)
  if(type STREQUAL "STATIC_LIBRARY")
    get_target_property(in_build mortar INTERFACE_LINK_LIBRARIES)
    set_property(TARGET mortar PROPERTY INTERFACE_LINK_LIBRARIES
                 "$<BUILD_INTERFACE:${in_build}>" "$<INSTALL_INTERFACE:${runtimes}>")
  endif()
  # For a oneTBB that the loader would not find.
  set_target_properties(mortar PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  target_compile_features(mortar INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)

  set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/mortar)
  install(TARGETS mortar EXPORT mortar INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(DIRECTORY include/mortar TYPE INCLUDE)
  install(EXPORT mortar NAMESPACE mortar:: FILE mortarConfig.cmake DESTINATION ${package_folder})
  write_basic_package_version_file(mortarConfigVersion.cmake COMPATIBILITY SameMinorVersion)
  install(FILES ${PROJECT_BINARY_DIR}/mortarConfigVersion.cmake DESTINATION ${package_folder})

  # Paths start from the file's own folder, so that `--prefix` and a later move both work.
  file(RELATIVE_PATH libdir_to_includedir
       ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  list(TRANSFORM runtimes PREPEND -l REGEX "^[^/-]")
  list(JOIN runtimes " " runtime_flags)
  configure_file(cmake/install.pc.in mortar.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/mortar.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endblock()
