/* hypre's structured CG with one PFMG cycle as its preconditioner, on a symmetric seven-point slab. */
#include <HYPRE_struct_ls.h>

static HYPRE_Int lower[3], upper[3];
static HYPRE_StructMatrix A;
static HYPRE_StructVector b, x;

/* `values` has four for each cell: the center, and the couplings to x-, y- and z-. */
void assemble(int side, int first, int last, double *values, double *rhs)
{
    HYPRE_Int offsets[4][3] = {{0, 0, 0}, {-1, 0, 0}, {0, -1, 0}, {0, 0, -1}}, entries[4] = {0, 1, 2, 3};
    HYPRE_StructGrid grid;
    HYPRE_StructStencil stencil;
    lower[2] = first, upper[0] = upper[1] = side - 1, upper[2] = last;
    HYPRE_Initialize();
    HYPRE_StructGridCreate(MPI_COMM_WORLD, 3, &grid);
    HYPRE_StructGridSetExtents(grid, lower, upper);
    HYPRE_StructGridAssemble(grid);
    HYPRE_StructStencilCreate(3, 4, &stencil);
    for (int n = 0; n < 4; n++)
        HYPRE_StructStencilSetElement(stencil, n, offsets[n]);
    HYPRE_StructMatrixCreate(MPI_COMM_WORLD, grid, stencil, &A);
    HYPRE_StructMatrixSetSymmetric(A, 1);
    HYPRE_StructMatrixInitialize(A);
    HYPRE_StructMatrixSetBoxValues(A, lower, upper, 4, entries, values);
    HYPRE_StructMatrixAssemble(A);
    HYPRE_StructVectorCreate(MPI_COMM_WORLD, grid, &b);
    HYPRE_StructVectorCreate(MPI_COMM_WORLD, grid, &x);
    HYPRE_StructVectorInitialize(b);
    HYPRE_StructVectorInitialize(x);
    HYPRE_StructVectorSetBoxValues(b, lower, upper, rhs);
    HYPRE_StructVectorAssemble(b);
    HYPRE_StructVectorAssemble(x);
}

/* Sets up, solves to 1e-8, and returns the iterations. */
int solve(int relaxation, int non_galerkin, int skip, double *solution)
{
    HYPRE_StructSolver cg, pfmg;
    HYPRE_Int iterations;
    HYPRE_StructVectorSetConstantValues(x, 0.0);
    HYPRE_StructPCGCreate(MPI_COMM_WORLD, &cg);
    HYPRE_StructPCGSetTol(cg, 1e-8);
    HYPRE_StructPCGSetTwoNorm(cg, 1);
    HYPRE_StructPFMGCreate(MPI_COMM_WORLD, &pfmg);
    HYPRE_StructPFMGSetMaxIter(pfmg, 1);
    HYPRE_StructPFMGSetTol(pfmg, 0.0);
    HYPRE_StructPFMGSetZeroGuess(pfmg);
    HYPRE_StructPFMGSetRelaxType(pfmg, relaxation);
    HYPRE_StructPFMGSetRAPType(pfmg, non_galerkin);
    HYPRE_StructPFMGSetSkipRelax(pfmg, skip);
    HYPRE_StructPCGSetPrecond(cg, HYPRE_StructPFMGSolve, HYPRE_StructPFMGSetup, pfmg);
    HYPRE_StructPCGSetup(cg, A, b, x);
    HYPRE_StructPCGSolve(cg, A, b, x);
    HYPRE_StructPCGGetNumIterations(cg, &iterations);
    HYPRE_StructVectorGetBoxValues(x, lower, upper, solution);
    HYPRE_StructPFMGDestroy(pfmg);
    HYPRE_StructPCGDestroy(cg);
    return iterations;
}
