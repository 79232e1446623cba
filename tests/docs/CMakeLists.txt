# Compiles every C++ block of README.md and docs/, runs those that are whole programs, and checks the prose.
find_package(Python3 3.9 COMPONENTS Interpreter)
if(NOT Python3_FOUND)
    message(STATUS "Python was not found, so the manual is not tested")
    return()
endif()
set(python ${Python3_EXECUTABLE} -B)

# While configuring, so that the linter finds the sources without a build.
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages} extract.py manual.py)
execute_process(COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/extract.py ${CMAKE_CURRENT_BINARY_DIR}
    OUTPUT_VARIABLE programs COMMAND_ERROR_IS_FATAL ANY)

add_executable(belay_docs programs.cpp)
belay_configure_target(belay_docs)
if(BELAY_ASIO_INCLUDE_DIR)
    belay_use_asio(belay_docs ${BELAY_ASIO_INCLUDE_DIR} ASIO)
    set(left_out "")
else()
    set(left_out event_loops event_loops_2)
    list(REMOVE_ITEM programs ${left_out})
endif()
list(TRANSFORM programs REPLACE ".+" "${CMAKE_CURRENT_BINARY_DIR}/\\0.cpp")
target_sources(belay_docs PRIVATE ${programs})
target_include_directories(belay_docs PRIVATE .)
target_link_libraries(belay_docs PRIVATE belay::belay)
# As one unit. With -DCMAKE_UNITY_BUILD=OFF each is compiled alone, which also finds a missing #include.
set_target_properties(belay_docs PROPERTIES UNITY_BUILD ${CMAKE_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 0)

add_test(NAME docs.pages COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/test_pages.py)
add_test(NAME docs.programs COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/test_programs.py)
list(JOIN left_out " " left_out)
list(JOIN transports " " transports)
set_property(TEST docs.programs PROPERTY ENVIRONMENT
    BELAY_DOCS=$<TARGET_FILE:belay_docs> "BELAY_DOCS_LEFT_OUT=${left_out}" "BELAY_DOCS_TRANSPORTS=${transports}")
set_tests_properties(docs.pages docs.programs PROPERTIES LABELS docs TIMEOUT 300)
