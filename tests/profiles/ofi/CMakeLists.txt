# EFA and Slingshot, as far as they can be modelled without the devices.
if(NOT TARGET belay_ofi)
    return()
endif()
pkg_check_modules(libfabric REQUIRED libfabric)

add_library(belay_ofi_profile SHARED allocation.cpp device.cpp discovery.cpp domain.cpp endpoint.cpp)
belay_configure_target(belay_ofi_profile)
target_include_directories(belay_ofi_profile PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_include_directories(belay_ofi_profile SYSTEM PRIVATE ${libfabric_INCLUDE_DIRS})
target_link_libraries(belay_ofi_profile PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# It is preloaded into programs that have no sanitizer.
target_compile_options(belay_ofi_profile PRIVATE -fno-sanitize=all)
target_link_options(belay_ofi_profile PRIVATE -fno-sanitize=all)
target_link_options(belay_ofi_profile PRIVATE -static-libstdc++)
belay_limit_exports(belay_ofi_profile ${CMAKE_CURRENT_SOURCE_DIR}/profile.map)
# These two define functions that the headers of the others declare differently.
set_source_files_properties(allocation.cpp discovery.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_dependencies(belay_gpu belay_ofi_profile)
set(preload LD_PRELOAD=$<TARGET_FILE:belay_ofi_profile>)

add_executable(belay_ofi_profile_tests transport_test.cpp)
target_link_libraries(belay_ofi_profile_tests PRIVATE belay_ofi_profile belay_test_support GTest::gtest_main)
belay_configure_target(belay_ofi_profile_tests)

function(belay_add_profile_test name environment)
    add_test(NAME profiles.${name} COMMAND ${ARGN})
    set_tests_properties(profiles.${name} PROPERTIES LABELS profiles TIMEOUT 600 COST 10 ENVIRONMENT "${environment}")
endfunction()

belay_add_profile_test(ofi BELAY_TEST_TRANSPORTS=ofi_efa,ofi_cxi belay_ofi_profile_tests --gtest_brief=1)
foreach(provider efa cxi)
    belay_add_profile_test(conformance/${provider} "${preload};BELAY_TEST_TRANSPORTS=ofi_${provider}"
        ${PROJECT_SOURCE_DIR}/tests/forks-apart $<TARGET_FILE:belay_conformance> */*)
    # The profile can reach the stand-in's memory, and no real GPU's.
    add_test(NAME gpu.gpu_tests/${provider} COMMAND ${PROJECT_SOURCE_DIR}/tests/gpu/suite ${PROJECT_BINARY_DIR} gpu_tests)
    set_tests_properties(gpu.gpu_tests/${provider} PROPERTIES LABELS gpu TIMEOUT 600
        ENVIRONMENT "${preload};BELAY_TEST_TRANSPORTS=ofi_${provider};BELAY_TEST_STAND_IN=1")
endforeach()

if(NOT TARGET belay_fabric_tests)
    return()
endif()
target_sources(belay_ofi_profile_tests PRIVATE service_test.cpp ../../fabric/rig.cpp)
target_include_directories(belay_ofi_profile_tests SYSTEM PRIVATE ${libfabric_INCLUDE_DIRS})
foreach(provider efa cxi)
    # Modes has a stand-in of its own.
    belay_add_profile_test(fabric/${provider} "${preload};BELAY_TEST_FABRIC_PROVIDERS=${provider}"
        belay_fabric_tests --gtest_brief=1 --gtest_filter=-Modes.*:Advertisements.*)
endforeach()
