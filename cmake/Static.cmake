# The static library is one object in which only ferry_* is global, so that no name inside it can
# clash with a program's own. Names with a dot in them are the compiler's own.

if(link_time_optimisation)
    set(partial_link_options -flto=auto -flinker-output=nolto-rel -fPIC)
endif()
add_custom_command(OUTPUT ferry.o
    COMMAND ${CMAKE_C_COMPILER} -r -nostdlib ${partial_link_options} -o ferry.o
        $<TARGET_OBJECTS:ferry_objects>
    COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=ferry_*
        --keep-global-symbol=!*.* ferry.o
    DEPENDS ferry_objects $<TARGET_OBJECTS:ferry_objects>
    COMMENT "Linking C object ferry.o"
    COMMAND_EXPAND_LISTS VERBATIM)

# Plain flags, so that the installed package files need no other package's.
set(static_link_flags ${LIBRARY_DEPS_LDFLAGS} -pthread -l${CMAKE_DL_LIBS})

add_library(ferry_static STATIC ferry.o)
target_include_directories(ferry_static INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(ferry_static INTERFACE ${static_link_flags})
set_target_properties(ferry_static PROPERTIES OUTPUT_NAME ferry EXPORT_NAME static LINKER_LANGUAGE C)
