#pragma once

// This stands in for MPI's header, of which the headers of LAMMPS need only one type. The pair
// style communicates through LAMMPS alone, and the size of that type moves nothing that it reads.
// So one build of the plugin serves a LAMMPS with any MPI library, or with none.

using MPI_Comm = struct UnknownCommunicator*;
