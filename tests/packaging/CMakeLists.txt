# A test for each script. Those labelled slow are left to `./dev test-packages`.
function(belay_add_packaging_suite suite)
    add_test(NAME packaging.${suite}
        COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/${suite}.sh" "${PROJECT_BINARY_DIR}" shm://127.0.0.1)
    set(environment
        "CMAKE=${CMAKE_COMMAND}" "CPACK=${CMAKE_CPACK_COMMAND}" "CMAKE_GENERATOR=${CMAKE_GENERATOR}"
        "CXX=${CMAKE_CXX_COMPILER}" "CXXFLAGS=${CMAKE_CXX_FLAGS}" "PKG_CONFIG=${PKG_CONFIG_EXECUTABLE}")
    set_tests_properties(packaging.${suite} PROPERTIES
        LABELS "packaging;${ARGN}" TIMEOUT 900 SKIP_RETURN_CODE 77 ENVIRONMENT "${environment}")
endfunction()

belay_add_packaging_suite(exports)
belay_add_packaging_suite(includes)
belay_add_packaging_suite(install)
belay_add_packaging_suite(fetch_content slow)
belay_add_packaging_suite(headers slow)
belay_add_packaging_suite(deb slow)
belay_add_packaging_suite(presets slow)
if(BELAY_BUILD_PYTHON)
    belay_add_packaging_suite(pip slow)
    set_property(TEST packaging.pip APPEND PROPERTY ENVIRONMENT PYTHON=${Python_EXECUTABLE})
    set_property(TEST packaging.pip PROPERTY TIMEOUT 1800)
endif()
