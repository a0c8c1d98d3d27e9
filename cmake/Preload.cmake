# The library behind `ferry run`. It stands in for libibverbs and librdmacm, so it must not link
# them: of the static library it takes only what the software devices need.
file(GLOB preload_sources CONFIGURE_DEPENDS src/preload/*.c)
pkg_check_modules(PRELOAD_DEPS REQUIRED IMPORTED_TARGET libisal)

add_library(ferry_preload MODULE ${preload_sources})
add_dependencies(ferry_preload ferry_internal)
target_include_directories(ferry_preload PRIVATE include src ${LIBRARY_DEPS_INCLUDE_DIRS})
target_compile_definitions(ferry_preload PRIVATE FERRY_VERSION="${PROJECT_VERSION}")
target_link_libraries(ferry_preload PRIVATE
    $<TARGET_FILE:ferry_internal> PkgConfig::PRELOAD_DEPS Threads::Threads)
target_link_options(ferry_preload PRIVATE
    "LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/preload/preload.map,-Bsymbolic")
if(NOT FERRY_SANITIZE)
    target_link_options(ferry_preload PRIVATE "LINKER:-z,defs")
endif()
set_target_properties(ferry_preload PROPERTIES
    OUTPUT_NAME ferry-preload
    LINK_DEPENDS ${PROJECT_SOURCE_DIR}/src/preload/preload.map)
optimise_at_link_time(ferry_preload)
add_dependencies(ferry_command ferry_preload)
