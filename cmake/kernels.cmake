include(${CMAKE_CURRENT_LIST_DIR}/units.cmake)

# Writes the units of one back end, and sets `result` to their paths.
function(mortar_kernel_units result backend header extension)
  set(paths)
  foreach(unit IN LISTS MORTAR_UNITS)
    string(REPLACE " " ";" plans ${unit})
    list(POP_FRONT plans family)
    list(GET plans 0 name)
    list(TRANSFORM plans REPLACE "(.+)" "MORTAR_INSTANTIATE(\\1)\n")
    list(JOIN plans "" instances)
    set(path ${mortar_BINARY_DIR}/units/${backend}/${name}.${extension})
    file(CONFIGURE OUTPUT ${path} CONTENT "#define MORTAR_BACKEND ${backend}
#define MORTAR_BACKEND_HEADER \"${header}\"
#include \"kernels/fusions/${family}.hpp\"
${instances}")
    list(APPEND paths ${path})
  endforeach()
  set(${result} ${paths} PARENT_SCOPE)
endfunction()

string(REGEX MATCHALL "[A-Za-z]+Plan" every_plan "${MORTAR_UNITS}")
list(TRANSFORM every_plan REPLACE "(.+)" "MORTAR_INSTANTIATE(\\1)\n")
list(JOIN every_plan "" every_plan)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/units/every_plan.inc CONTENT "${every_plan}")
