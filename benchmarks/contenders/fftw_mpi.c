/* FFTW-MPI with measured plans: one long vector in natural order, and a real array of three axes there and back. */
#include <fftw3-mpi.h>

static fftw_plan plan, inverse;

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

/* Returns the real array, whose rows are padded, and in `blocks` the number of its planes and the first of them. */
double *prepare_real(const ptrdiff_t n[3], int in_place, ptrdiff_t blocks[4])
{
    const unsigned flags = FFTW_MEASURE | FFTW_DESTROY_INPUT;

    fftw_mpi_init();
    ptrdiff_t room = fftw_mpi_local_size_3d_transposed(n[0], n[1], n[2] / 2 + 1, MPI_COMM_WORLD,
                                                       blocks, blocks + 1, blocks + 2, blocks + 3);
    double *x = fftw_alloc_real(2 * room);
    fftw_complex *y = in_place ? (fftw_complex *)x : fftw_alloc_complex(room);
    plan = fftw_mpi_plan_dft_r2c_3d(n[0], n[1], n[2], x, y, MPI_COMM_WORLD, flags | FFTW_MPI_TRANSPOSED_OUT);
    inverse = fftw_mpi_plan_dft_c2r_3d(n[0], n[1], n[2], y, x, MPI_COMM_WORLD, flags | FFTW_MPI_TRANSPOSED_IN);
    return x;
}

void transform(void)
{
    fftw_execute(plan);
    if (inverse)
        fftw_execute(inverse);
}
