execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 2.12 CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(belay_python NB_SUPPRESS_WARNINGS NB_DOMAIN belay PROTECT_STACK ${sources})
belay_configure_target(belay_python)
target_link_libraries(belay_python PRIVATE belay::belay fmt::fmt)
# With RUNPATH the interpreter's own RPATH would not count. A conda environment would then get the system's older
# libstdc++, which breaks the next import of PyTorch.
target_link_options(belay_python PRIVATE LINKER:--disable-new-dtags)
set_target_properties(belay_python PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_target_properties(nanobind-static PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD OFF)
set_target_properties(belay_python PROPERTIES
    OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/belay)

if(SKBUILD)
    include(${PROJECT_SOURCE_DIR}/cmake/Wheel.cmake)
    return()
endif()

# With this directory on PYTHONPATH, the package runs from the build, and sees edits to its sources at once.
file(GLOB entries RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS belay/*)
list(FILTER entries EXCLUDE REGEX __pycache__)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/belay)
foreach(entry IN LISTS entries)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${entry} ${CMAKE_CURRENT_BINARY_DIR}/${entry} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/bin ${CMAKE_CURRENT_BINARY_DIR}/belay/bin SYMBOLIC)
file(GENERATE OUTPUT python CONTENT "#!/bin/sh
# The interpreter, with the package of this build.
export PYTHONPATH='${CMAKE_CURRENT_BINARY_DIR}'\${PYTHONPATH:+:$PYTHONPATH}
exec '${Python_EXECUTABLE}' \"$@\"
" FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
