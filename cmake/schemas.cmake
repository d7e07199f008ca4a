# kiln_schemas: what protobuf-c generates from the project's .proto files.
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)
find_program(PROTOC_C protoc-c REQUIRED)

set(generated ${PROJECT_BINARY_DIR}/schemas)
file(MAKE_DIRECTORY ${generated})
add_library(kiln_schemas STATIC)
target_include_directories(kiln_schemas SYSTEM PUBLIC ${generated})
target_link_libraries(kiln_schemas PUBLIC PkgConfig::PROTOBUF_C)
set_target_properties(kiln_schemas PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

# Generated while configuring, so that the linter finds the headers before anything is built. One schema may import
# another by its bare name.
file(GLOB_RECURSE schemas CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/*.proto)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${schemas})
list(TRANSFORM schemas REPLACE "^(.*)/[^/]*$" "--proto_path=\\1" OUTPUT_VARIABLE schema_paths)
foreach(schema IN LISTS schemas)
  cmake_path(GET schema STEM name)
  if(${schema} IS_NEWER_THAN ${generated}/${name}.pb-c.c)
    execute_process(COMMAND ${PROTOC_C} --c_out=${generated} ${schema_paths} ${schema} COMMAND_ERROR_IS_FATAL ANY)
  endif()
  target_sources(kiln_schemas PRIVATE ${generated}/${name}.pb-c.c)
endforeach()
