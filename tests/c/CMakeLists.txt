pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Each test_*.c is a program. They share support/*.c, and may use every layer but codegen.
file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(kiln_test_support STATIC ${support})
target_link_libraries(kiln_test_support PUBLIC kiln_static kiln_values PkgConfig::CMOCKA)

# Like the code that Kiln generates, this is not instrumented: it is loaded thousands of times.
add_library(trampoline MODULE trampoline.c)
target_compile_options(trampoline PRIVATE -fno-sanitize=all)
target_link_options(trampoline PRIVATE -fno-sanitize=all)
target_compile_definitions(kiln_test_support PRIVATE TRAMPOLINE_PATH="$<TARGET_FILE:trampoline>")
add_dependencies(kiln_test_support trampoline)

file(GLOB tests CONFIGURE_DEPENDS test_*.c)
foreach(source IN LISTS tests)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE kiln_test_support)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

target_compile_definitions(test_onnx PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")

add_executable(run_module run_module.c)
target_link_libraries(run_module PRIVATE kiln_runtime)

add_executable(net_service net_service.c)
target_link_libraries(net_service PRIVATE kiln_cli)

# A stand-in for NVIDIA's driver, which interprets PTX.
file(GLOB mock_sources CONFIGURE_DEPENDS cuda/*.c)
add_library(mock_cuda SHARED ${mock_sources})
target_link_libraries(mock_cuda PRIVATE kiln_base Threads::Threads)
target_compile_options(mock_cuda PRIVATE -frounding-math -ffp-contract=off -fno-math-errno)
set_target_properties(mock_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/mock)
target_link_libraries(test_cuda PRIVATE mock_cuda)
