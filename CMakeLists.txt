cmake_minimum_required(VERSION 3.25)
project(kiln VERSION 0.1.0 LANGUAGES C)

set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()

add_compile_options(-Wall -Wextra -Werror -Wshadow -Wstrict-prototypes -Wmissing-prototypes)
if(SKBUILD)
  add_compile_options(-Wno-error) # A newer compiler's warning must not stop an installation.
endif()
add_compile_definitions(_GNU_SOURCE)
include_directories(include src)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(NETTLE REQUIRED IMPORTED_TARGET nettle)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson>=2.14)
include(cmake/llvm.cmake)
include(cmake/schemas.cmake)

# One library for each folder of src/, linked to the layers and packages that it may use.
function(kiln_layer folder)
  cmake_path(GET folder FILENAME name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${folder}/*.c)
  list(FILTER sources EXCLUDE REGEX "/main\\.c$")
  add_library(kiln_${name} STATIC ${sources})
  target_link_libraries(kiln_${name} PUBLIC ${ARGN})
endfunction()

kiln_layer(base PkgConfig::XXHASH PkgConfig::NETTLE m)
kiln_layer(runtime kiln_base Threads::Threads)
kiln_layer(graph kiln_base)
kiln_layer(import kiln_graph kiln_schemas PkgConfig::JANSSON)
kiln_layer(kernel kiln_graph)
kiln_layer(plan kiln_kernel)
kiln_layer(build kiln_plan kiln_runtime)
kiln_layer(api kiln_import kiln_build)
kiln_layer(generate kiln_api PkgConfig::JANSSON)
kiln_layer(serve/mindspore kiln_api)
kiln_layer(codegen kiln_kernel LLVM)
kiln_layer(worker kiln_codegen kiln_build)
target_compile_definitions(kiln_worker PRIVATE KILN_LLD="${LLVM_BINDIR}/ld.lld")

# Cache keys include the sources that decide what a model compiles to.
file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS include/*.h src/*.[ch])
list(FILTER compiler_sources EXCLUDE REGEX "/src/(cli|values|serve/net|serve/inference|serve/hetr|ranks|mpi)/[^/]*$")
file(GENERATE OUTPUT compiler_sources.txt CONTENT "${compiler_sources}")
add_custom_command(OUTPUT identity.c DEPENDS ${compiler_sources} compiler_sources.txt cmake/identity.cmake VERBATIM
                   COMMAND ${CMAKE_COMMAND} -DOUTPUT=identity.c -DSOURCE_LIST=compiler_sources.txt
                           -DLLVM_VERSION=${LLVM_VERSION} -P ${PROJECT_SOURCE_DIR}/cmake/identity.cmake)
add_library(kiln_identity STATIC identity.c)
set_target_properties(kiln_identity PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_link_libraries(kiln_build PUBLIC kiln_identity)

add_executable(kiln-worker src/worker/main.c)
target_link_libraries(kiln-worker PRIVATE kiln_worker)

# The library, for programs in this project.
add_library(kiln_static INTERFACE)
target_link_libraries(kiln_static INTERFACE kiln_mindspore kiln_generate)
add_dependencies(kiln_static kiln-worker)

# libkiln.so exports what is marked KILN_API. It stays loaded, since its threads and buffers may outlive dlclose().
add_library(kiln_shared SHARED $<TARGET_OBJECTS:kiln_base> $<TARGET_OBJECTS:kiln_runtime> $<TARGET_OBJECTS:kiln_graph>
                               $<TARGET_OBJECTS:kiln_api> $<TARGET_OBJECTS:kiln_mindspore> $<TARGET_OBJECTS:kiln_generate>)
target_link_libraries(kiln_shared PRIVATE kiln_static)
target_link_options(kiln_shared PRIVATE LINKER:-z,defs,-z,nodelete,-Bsymbolic-functions)
set_target_properties(kiln_shared PROPERTIES OUTPUT_NAME kiln)

pkg_check_modules(LIBZIP REQUIRED IMPORTED_TARGET libzip)
kiln_layer(values kiln_runtime PkgConfig::LIBZIP)
kiln_layer(serve/futhark kiln_api kiln_values PkgConfig::JANSSON)
pkg_check_modules(NETWORK REQUIRED IMPORTED_TARGET libevent_core libnghttp2 openssl zlib)
find_library(HTTP_PARSER http_parser REQUIRED)
kiln_layer(serve/net kiln_api PkgConfig::NETWORK ${HTTP_PARSER})
kiln_layer(ranks kiln_runtime)
kiln_layer(serve/hetr kiln_net kiln_ranks)
kiln_layer(serve/inference kiln_net kiln_generate kiln_values)
kiln_layer(cli kiln_static kiln_net kiln_inference kiln_hetr kiln_futhark kiln_values PkgConfig::JANSSON)
add_executable(kiln src/cli/main.c)
target_link_libraries(kiln PRIVATE kiln_cli)

option(KILN_PYTHON "Build the Python package, for the interpreter in Python_EXECUTABLE" OFF)
if(KILN_PYTHON)
  add_subdirectory(python)
endif()
if(SKBUILD)
  return() # pip needs nothing below.
endif()

include(cmake/mpi.cmake)

add_executable(rms_norm examples/rms_norm.c)
target_link_libraries(rms_norm PRIVATE kiln_shared m)

add_executable(kiln-load bench/net/load.c bench/net/load_grpc.c bench/net/load_http.c)
add_executable(kiln-echo bench/net/echo.c)
target_link_libraries(kiln-load PRIVATE kiln_base PkgConfig::NETWORK ${HTTP_PARSER})
target_link_libraries(kiln-echo PRIVATE kiln_base PkgConfig::NETWORK)

add_executable(kiln-queue-bench bench/queue.c)
target_link_libraries(kiln-queue-bench PRIVATE kiln_shared)

include(CTest)
if(BUILD_TESTING)
  add_subdirectory(tests/c)
  add_test(NAME example_rms_norm COMMAND rms_norm)
  set_tests_properties(example_rms_norm PROPERTIES ENVIRONMENT KILN_CACHE_DIR=${PROJECT_BINARY_DIR}/example-cache)
endif()
