# One source, built for each Asio that is installed.
find_path(BELAY_ASIO_INCLUDE_DIR asio/version.hpp)
find_path(BELAY_BOOST_INCLUDE_DIR boost/asio/version.hpp)

# Older releases do not know that Clang has had standard coroutines since version 14.
function(belay_use_asio target directory prefix)
    target_include_directories(${target} SYSTEM PRIVATE ${directory})
    target_compile_definitions(${target} PRIVATE ${prefix}_HAS_CO_AWAIT ${prefix}_HAS_STD_COROUTINE)
    target_compile_options(${target} PRIVATE -O0 -g1)  # most of the time would go on optimising Asio
    set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
endfunction()

function(belay_add_asio_tests name directory prefix)
    add_executable(belay_${name} asio_test.cpp)
    belay_configure_target(belay_${name})
    belay_use_asio(belay_${name} ${directory} ${prefix})
    target_link_libraries(belay_${name} PRIVATE belay_test_support GTest::gtest_main)
    add_test(NAME ${name} COMMAND belay_${name} --gtest_brief=1)
    set_tests_properties(${name} PROPERTIES LABELS asio TIMEOUT 300)
endfunction()

if(BELAY_ASIO_INCLUDE_DIR)
    belay_add_asio_tests(asio ${BELAY_ASIO_INCLUDE_DIR} ASIO)
else()
    message(STATUS "Standalone Asio was not found, so <belay/asio.hpp> is not tested with it")
endif()

if(BELAY_BOOST_INCLUDE_DIR)
    belay_add_asio_tests(boost_asio ${BELAY_BOOST_INCLUDE_DIR} BOOST_ASIO)
    target_compile_definitions(belay_boost_asio PRIVATE BELAY_USE_BOOST_ASIO)
else()
    message(STATUS "Boost.Asio was not found, so <belay/asio.hpp> is not tested with it")
endif()
