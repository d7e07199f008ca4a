# Defines the target LLVM, and LLVM_VERSION and LLVM_BINDIR. -DLLVM_CONFIG=PATH chooses an installation.
find_program(LLVM_CONFIG NAMES llvm-config-19 llvm-config-20 llvm-config-21 llvm-config)

function(llvm_lacks what)
  message(FATAL_ERROR "Kiln is built on LLVM 19 or later, and ${what} is missing. On Debian or Ubuntu, run:\n"
                      "  apt-get install llvm-19-dev lld-19 zlib1g-dev libzstd-dev\n"
                      "To use LLVM from elsewhere, give CMake -DLLVM_CONFIG=PATH, or pip -Ccmake.define.LLVM_CONFIG=PATH.")
endfunction()

if(NOT EXISTS "${LLVM_CONFIG}")
  llvm_lacks("the program llvm-config")
endif()

function(ask_llvm variable)
  execute_process(COMMAND ${LLVM_CONFIG} ${ARGN} OUTPUT_VARIABLE answer OUTPUT_STRIP_TRAILING_WHITESPACE
                  COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(answer UNIX_COMMAND "${answer}")
  set(${variable} ${answer} PARENT_SCOPE)
endfunction()

ask_llvm(LLVM_VERSION --version)
if(LLVM_VERSION VERSION_LESS 19)
  message(FATAL_ERROR "Kiln needs LLVM 19 or later, and ${LLVM_CONFIG} is ${LLVM_VERSION}")
endif()
ask_llvm(LLVM_BINDIR --bindir)
ask_llvm(LLVM_INCLUDEDIR --includedir)
foreach(file ${LLVM_INCLUDEDIR}/llvm-c/Core.h ${LLVM_BINDIR}/ld.lld)
  if(NOT EXISTS ${file})
    llvm_lacks(${file})
  endif()
endforeach()
ask_llvm(LLVM_ARCHIVES --link-static --libfiles x86codegen x86asmparser aarch64codegen aarch64asmparser nvptxcodegen
         passes)

# A cold compile waits for its workers to start. With three targets linked statically at a fixed address, there is next to
# nothing to load or relocate.
add_library(LLVM INTERFACE)
target_include_directories(LLVM SYSTEM INTERFACE ${LLVM_INCLUDEDIR})
target_link_libraries(LLVM INTERFACE ${LLVM_ARCHIVES} -l:libstdc++.a z zstd m)
target_link_options(LLVM INTERFACE -no-pie -static-libgcc -fuse-ld=lld -B${LLVM_BINDIR} LINKER:--gc-sections,--as-needed)
