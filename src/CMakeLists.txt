# Modules use the library's insides, so only one of the very same version may load.
set(module_entry belay_module_${PROJECT_VERSION_MAJOR}_${PROJECT_VERSION_MINOR}_${PROJECT_VERSION_PATCH})

function(belay_configure_library target)
    belay_configure_target(${target})
    belay_compile_in_batches(${target})
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
    target_link_libraries(${target} PRIVATE fmt::fmt)
    target_compile_options(${target} PRIVATE -fno-semantic-interposition)
    # Packing neighbouring fields into vectors costs more instructions than it saves, and stalls on their stores.
    # And g++ guesses that a virtual function is the default one, as that is the only one that it sees.
    target_compile_options(${target} PRIVATE
        -fno-tree-slp-vectorize $<$<CXX_COMPILER_ID:GNU>:-fno-devirtualize-speculatively>)
    target_link_options(${target} PRIVATE LINKER:-Bsymbolic-functions)
    set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
endfunction()

function(belay_limit_exports target map)
    target_link_options(${target} PRIVATE "LINKER:--version-script=${map}")
    set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS "${map}")
    # Clang leaves its sanitizers' runtime for the program to bring.
    target_link_options(${target} PRIVATE $<$<NOT:$<CXX_COMPILER_ID:Clang>>:LINKER:--no-undefined>)
endfunction()

function(belay_sources_in result)
    list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
    file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS ${patterns})
    set(${result} ${sources} PARENT_SCOPE)
endfunction()

# A part that is loaded on first use, so that the library does not link what it needs.
function(belay_add_module name)
    if(NOT BELAY_BUILD_MODULES)
        return()
    endif()
    cmake_parse_arguments(PARSE_ARGV 1 module "" "" "SOURCES;LIBRARIES")
    add_library(belay_${name} MODULE ${module_SOURCES})
    belay_configure_library(belay_${name})
    target_link_libraries(belay_${name} PRIVATE belay ${module_LIBRARIES})
    target_compile_definitions(belay_${name} PRIVATE BELAY_MODULE_ENTRY=${module_entry})
    set_target_properties(belay_${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/belay)
    belay_limit_exports(belay_${name} ${PROJECT_SOURCE_DIR}/src/module.map)
    add_dependencies(belay_with_modules belay_${name})
    set_property(GLOBAL APPEND PROPERTY BELAY_MODULES belay_${name})
endfunction()

# Apart from the library, so that fuzzers can reach what it does not export.
belay_sources_in(sources base runtime memory gpu drivers/cuda transport transport/carrier transport/multirail
    transport/shm transport/tcp transport/sim connection connection/* handshake worker layers/* diagnostics interop/*)
add_library(belay_objects OBJECT ${sources})
belay_configure_library(belay_objects)
target_include_directories(belay_objects PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(belay_objects PUBLIC fmt::fmt PkgConfig::sodium Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(belay_objects PRIVATE
    BELAY_VERSION="${PROJECT_VERSION}"
    BELAY_MODULE_ENTRY_NAME="${module_entry}")
set_target_properties(belay_objects PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
# Flattening uses up what g++ lets a unit grow by, and then it stops inlining even the smallest functions.
target_compile_options(belay_objects PRIVATE $<$<CXX_COMPILER_ID:GNU>:--param=inline-unit-growth=200>)

# Folders that call each other for every operation are compiled as one, so that those calls can be inlined.
function(belay_compile_together group pattern)
    get_target_property(sources belay_objects SOURCES)
    list(FILTER sources INCLUDE REGEX "^(${pattern})/")
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
endfunction()
belay_compile_together(base "base|gpu|drivers/cuda")
belay_compile_together(core "runtime|memory|connection")
belay_compile_together(transport "transport")
belay_compile_together(multirail "transport/multirail")
belay_compile_together(worker "transport/sim|handshake|worker")
belay_compile_together(layers "layers/rpc|layers/stream")
belay_compile_together(kv "layers/kv")
belay_compile_together(raw_verbs "interop/verbs")
belay_compile_together(raw_ucx "interop/ucx")
belay_compile_together(fabric "interop/fabric")

# Inline code depends on the layout of the library's objects, which a minor version may change.
set(soversion ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

add_library(belay SHARED)
belay_configure_library(belay)
target_compile_features(belay PUBLIC cxx_std_20)
target_include_directories(belay PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(belay PRIVATE $<BUILD_INTERFACE:belay_objects>)
set_target_properties(belay PROPERTIES
    VERSION ${PROJECT_VERSION}
    SOVERSION ${soversion}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
configure_file(libbelay.map.in libbelay.map @ONLY)
belay_limit_exports(belay ${CMAKE_CURRENT_BINARY_DIR}/libbelay.map)

# Nothing links a module, so this is what has them built along with a program.
add_library(belay_with_modules INTERFACE)
target_link_libraries(belay_with_modules INTERFACE belay)
add_library(belay::belay ALIAS belay_with_modules)

add_subdirectory(transport/verbs)
add_subdirectory(transport/ucx)
add_subdirectory(transport/ofi)
add_subdirectory(interop/fabric)
add_subdirectory(interop/ucx)
add_subdirectory(interop/verbs)
