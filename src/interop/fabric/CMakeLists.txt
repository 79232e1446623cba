# The library has the handles, and the module all that needs libfabric.
belay_sources_in(sources .)
add_library(belay_fabric_front OBJECT ${sources})
belay_configure_library(belay_fabric_front)
target_include_directories(belay_fabric_front PRIVATE ${PROJECT_SOURCE_DIR}/include)
set_target_properties(belay_fabric_front PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(belay PRIVATE $<BUILD_INTERFACE:belay_fabric_front>)

pkg_check_modules(fabric IMPORTED_TARGET GLOBAL libfabric>=1.17)
pkg_check_modules(isal IMPORTED_TARGET libisal)
if(NOT fabric_FOUND OR NOT isal_FOUND)
    message(STATUS "Skipping the transfer service: it needs libfabric 1.17 or later, and ISA-L "
                   "(Debian: libfabric-dev libisal-dev)")
    return()
endif()

belay_sources_in(sources ../../drivers/ofi engine)
belay_add_module(fabric LIBRARIES PkgConfig::fabric PkgConfig::isal Threads::Threads SOURCES ${sources})
