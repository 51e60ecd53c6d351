# A wheel carries the oneTBB that it was built with, and its licence, so that it runs without one.
block()
  file(REAL_PATH ${MORTAR_TBB_LIBRARY} library)
  install(FILES ${library} DESTINATION mortar/tbb RENAME libtbb.so.12 COMPONENT python)
  set_property(TARGET mortar_python APPEND PROPERTY INSTALL_RPATH $ORIGIN/tbb)

  get_target_property(headers TBB::tbb INTERFACE_INCLUDE_DIRECTORIES)
  cmake_path(GET headers PARENT_PATH prefix)
  file(GLOB licences LIST_DIRECTORIES false
       ${prefix}/share/doc/libtbb12/copyright ${prefix}/share/licenses/*tbb/*
       ${prefix}/share/doc/tbb/licensing/* ${prefix}/lib*/python*/site-packages/tbb-*/LICENSE*)
  if(NOT licences)
    message(WARNING "oneTBB's licence is not in ${prefix}. Add it before you pass this wheel on.")
  endif()
  install(FILES ${licences} DESTINATION mortar/tbb COMPONENT python)
endblock()
