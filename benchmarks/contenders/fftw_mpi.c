/* FFTW-MPI's transform of one long vector, in natural order, with a measured plan. */
#include <fftw3-mpi.h>

static fftw_plan plan;

/* Returns the arrays, and in `blocks` the lengths and starts that FFTW chose for the input and the output. */
void prepare(ptrdiff_t n, int in_place, const char *wisdom, ptrdiff_t blocks[4], fftw_complex *arrays[2])
{
    const unsigned flags = FFTW_MEASURE | FFTW_DESTROY_INPUT;
    int rank;

    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    fftw_mpi_init();
    fftw_import_wisdom_from_filename(wisdom);
    ptrdiff_t room = fftw_mpi_local_size_1d(n, MPI_COMM_WORLD, FFTW_FORWARD, flags,
                                            blocks, blocks + 1, blocks + 2, blocks + 3);
    arrays[0] = fftw_alloc_complex(room);
    arrays[1] = in_place ? arrays[0] : fftw_alloc_complex(room);
    plan = fftw_mpi_plan_dft_1d(n, arrays[0], arrays[1], MPI_COMM_WORLD, FFTW_FORWARD, flags);
    fftw_mpi_gather_wisdom(MPI_COMM_WORLD);
    if (rank == 0)
        fftw_export_wisdom_to_filename(wisdom);
}

void transform(void)
{
    fftw_execute(plan);
}
