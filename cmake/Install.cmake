# What `cmake --install` gives. Nothing installed holds the prefix, so the tree can be moved.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS ferry_command)
install(TARGETS ferry ferry_static EXPORT ferry INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ferry TYPE INCLUDE)

# `ferry run` finds the preload library by way of its own place.
file(RELATIVE_PATH private_libdir ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/ferry)
target_compile_definitions(ferry_command PRIVATE FERRY_PRIVATE_LIBDIR="${private_libdir}")
if(TARGET ferry_preload)
    install(TARGETS ferry_preload DESTINATION ${CMAKE_INSTALL_LIBDIR}/ferry)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/ferry)
install(EXPORT ferry NAMESPACE ferry:: FILE ferryConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(ferryConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/ferryConfigVersion.cmake DESTINATION ${package_folder})

function(install_pkg_config name)
    list(JOIN ARGN " " libs)
    list(JOIN static_link_flags " " private_libs)
    file(RELATIVE_PATH includedir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
    configure_file(packaging/ferry.pc.in ${name}.pc @ONLY)
    install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

install_pkg_config(ferry -lferry)
# -lferry means the shared library wherever there is one, even after `pkg-config --static`.
install_pkg_config(ferry-static -l:libferry.a ${static_link_flags})

install(FILES README.md CHANGELOG.md LICENSE TYPE DOC)
install(DIRECTORY docs examples TYPE DOC)
install(FILES packaging/completion.bash
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME ferry)

# The pages come from running the command, which a cross build cannot do.
if(NOT CMAKE_CROSSCOMPILING)
    file(GLOB man_sources CONFIGURE_DEPENDS include/ferry/*.h packaging/man/*)
    add_custom_command(OUTPUT man/man1/ferry.1
        COMMAND ${PROJECT_SOURCE_DIR}/packaging/man/generate $<TARGET_FILE:ferry_command> man
        DEPENDS ferry_command ${man_sources}
        VERBATIM)
    add_custom_target(man_pages ALL DEPENDS man/man1/ferry.1)
    install(DIRECTORY ${PROJECT_BINARY_DIR}/man/ TYPE MAN)
endif()
