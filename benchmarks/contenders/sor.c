/* The plain way to write red-black SOR: stride 2, OpenMP over planes, the residual summed in the sweep.
   Solves the seven-point Laplacian (6, -1) with zero walls. x has one layer of ghosts, and b has none. */
#include <stddef.h>

double sor(double *restrict x, const double *restrict b, int nz, int ny, int nx, double omega, int iterations)
{
    const ptrdiff_t row = nx + 2, plane = row * (ny + 2);
    const double step = omega / 6.0;
    double squares = 0.0;

#pragma omp parallel for schedule(static)
    for (int k = 0; k < nz + 2; k++)
        for (ptrdiff_t n = 0; n < plane; n++)
            x[k * plane + n] = 0.0;

    for (int iteration = 0; iteration < iterations; iteration++) {
        squares = 0.0;
        for (int colour = 0; colour < 2; colour++) {
#pragma omp parallel for schedule(static) reduction(+ : squares)
            for (int k = 0; k < nz; k++)
                for (int j = 0; j < ny; j++) {
                    double *u = x + (k + 1) * plane + (j + 1) * row + 1;
                    const double *f = b + ((ptrdiff_t)k * ny + j) * nx;
                    SIMD
                    for (int i = (k + j + colour) & 1; i < nx; i += 2) {
                        double r = f[i] - 6.0 * u[i] + u[i - 1] + u[i + 1] + u[i - row] + u[i + row]
                                   + u[i - plane] + u[i + plane];
                        u[i] += step * r;
                        squares += r * r;
                    }
                }
        }
    }
    return squares;
}
