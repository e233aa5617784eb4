/* LAPACK on a batch of tridiagonal systems, each contiguous, in place. */
#include <complex.h>
#include <stddef.h>

void zpttrf_(const int *n, double *d, double complex *e, int *info);
void zpttrs_(const char *uplo, const int *n, const int *nrhs, const double *d, const double complex *e,
             double complex *b, const int *ldb, int *info, size_t uplo_length);
void dgtsv_(const int *n, const int *nrhs, double *dl, double *d, double *du, double *b, const int *ldb, int *info);

static const int one = 1;

void factor(int n, ptrdiff_t systems, double *d, double complex *e)
{
    int info;
    for (ptrdiff_t s = 0; s < systems; s++)
        zpttrf_(&n, d + s * n, e + s * n, &info);
}

void solve(int n, ptrdiff_t systems, const double *d, const double complex *e, double complex *b)
{
    int info;
    for (ptrdiff_t s = 0; s < systems; s++)
        zpttrs_("L", &n, &one, d + s * n, e + s * n, b + s * n, &n, &info, 1);
}

void factor_and_solve(int n, ptrdiff_t systems, double *lower, double *d, double *upper, double *b)
{
    int info;
    for (ptrdiff_t s = 0; s < systems; s++)
        dgtsv_(&n, &one, lower + s * n + 1, d + s * n, upper + s * n, b + s * n, &n, &info);
}
