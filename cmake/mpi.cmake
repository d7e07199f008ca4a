# libkiln-mpi.so, if there is an MPI, and the stand-in for mpirun through which HeTr's client starts Kiln.
option(KILN_MPI "Build libkiln-mpi.so, which running as several ranks needs, if an MPI is installed" ON)
if(KILN_MPI)
  find_package(MPI COMPONENTS C QUIET)
endif()
if(KILN_MPI AND MPI_C_FOUND)
  add_library(kiln-mpi MODULE src/mpi/transport.c)
  target_link_libraries(kiln-mpi PRIVATE MPI::MPI_C)
endif()

configure_file(src/serve/hetr/mpirun hetr/mpirun COPYONLY)
