import bz2
import gzip
import io
import json
import lzma
import re
import tarfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from helpers.data import DATA, needs_data

import overlapsolvers as ovs
from drivers.cg import course_files
from drivers.cg.problem import Problem
from drivers.cg.system_files import read_matrix, read_vector, write_vector

MATRIX = "%%MatrixMarket matrix coordinate real symmetric\n% note\n3 3 4\n1 1 2.5e+00\n2 1 -1\n2 2 2\n3 3 4\n"
INPUT = "4 6 8    NX NY NZ\n1.0e-0 0.5 0    DX/DY/DZ\n1.0e-08   EPS\n48\n"
SQUARE = np.array([[4.0, -1.5, 0], [-1, 3, 0.25], [0, -2, 5]])


def mmread(path):
    return scipy.io.mmread(path, spmatrix=False)


def saved_by_people(text):
    windows = "\ufeff" + text.replace("\n", " \r\n\r\n")
    others = text.upper(), text.replace("e+", "D+").replace("e-", "d-"), text.replace(" ", ", "), text.rstrip()
    wide = text.encode("utf-16"), windows.encode("utf-16-be")
    return [windows.encode(), *wide, *(other.encode() for other in others)]


@pytest.mark.mpi
@pytest.mark.ranks(2)
def test_the_course_files_solve(drive, write, comm, folder):
    files = "--input", write("INPUT.DAT", INPUT), "--mesh", write("mesh.inp", f"4 6 8\n{comm.size} 1 1\npcube\n")
    done = drive("cg", *files, "--json", "a.json", "--trace", "t.json")
    assert done.returncode == 0, done.stderr
    solves = json.loads((folder / "a.json").read_text())["solves"]
    assert len(solves) == 6 and np.ptp([run["last_cell"] for run in solves.values()]) < 1e-8


@pytest.mark.mpi
def test_a_mesh_for_other_ranks_is_refused(drive, write):
    done = drive("cg", "--input", write("INPUT.DAT", INPUT), "--mesh", write("mesh.inp", "4 6 8\n2 3 1\npcube\n"))
    assert done.returncode and "mpiexec -n 6" in done.stderr


@pytest.mark.mpi(min_size=2)
@pytest.mark.ranks(2)
@pytest.mark.parametrize(("experiment", "words"), [("variants", "emulated"), ("cache", "Cuthill-McKee, padded")])
@pytest.mark.costly
def test_the_experiments(drive, folder, experiment, words):
    done = drive("cg", "--experiment", experiment, "--size", "8", "--repeat", "1", "--plot", "a.svg")
    assert done.returncode == 0 and words in done.stdout and (folder / "a.svg").exists(), done.stderr


@pytest.mark.mpi
@pytest.mark.ranks(4)  # more than it has rows
def test_a_users_matrix(drive, write, folder):
    write("a.mtx.gz", gzip.compress(MATRIX.encode()))
    write("b.txt", "0.5\n3\n1.2d1\n")
    done = drive("cg", "--matrix", "a.mtx.gz", "--rhs", "b.txt")
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(mmread(folder / "a-solution.mtx").ravel(), [1, 2, 3])


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("old", "new", "options", "words"),
    [
        ("symmetric", "general", "", "GMRES(30), as A is not symmetric"),
        ("symmetric", "general", "--method bicgstab --preconditioner ilu", "BiCGStab, as asked"),
        ("2 1 -1", "2 1 -9", "", "GMRES(30), as A is symmetric but not positive definite"),
    ],
)
def test_a_matrix_that_does_not_suit_cg(drive, write, folder, old, new, options, words):
    done = drive("cg", "--matrix", write("a.mtx", MATRIX.replace(old, new)), *options.split())
    assert done.returncode == 0 and words in done.stdout, done.stderr
    np.testing.assert_allclose(mmread(folder / "a-solution.mtx").ravel(), [1, 1.5, 2])


@pytest.mark.mpi
@pytest.mark.parametrize("kind", ["skew", "penalty"])
def test_what_only_looks_symmetric_is_solved_by_gmres(drive, write, folder, kind):
    if kind == "skew":
        A, symmetry = np.eye(10, k=1) - np.eye(10, k=-1), "skew-symmetric"
    else:
        A, symmetry = np.diag([3, 3, 1e14, 3, 3, 3]) - 2 * np.eye(6, k=-1) - np.eye(6, k=1), "general"
    scipy.io.mmwrite(file := io.BytesIO(), scipy.sparse.coo_array(A), symmetry=symmetry)
    done = drive("cg", "--matrix", write("a.mtx", file.getvalue()), "--solution", "x.npy")
    assert done.returncode == 0 and "as A is not symmetric" in done.stdout, done.stderr
    np.testing.assert_allclose(np.load(folder / "x.npy"), np.linspace(1, 2, len(A)), rtol=1e-6)


@pytest.mark.mpi
@pytest.mark.parametrize(("corner", "options"), [(4, []), (5, ["--maxiter", "1"])], ids=["singular", "stopped"])
def test_what_is_no_solution_is_not_written(drive, write, folder, corner, options):
    write("a.mtx", f"%%MatrixMarket matrix array real symmetric\n2 2\n1\n2\n{corner}\n")
    done = drive("cg", "--matrix", "a.mtx", "--rhs", write("b", "1\n0\n"), *options)
    assert done.returncode and "No solution is written" in done.stderr and not list(folder.glob("*solution*"))


@pytest.mark.mpi
@pytest.mark.ranks(1, 2)
@pytest.mark.parametrize(
    ("diagonal", "options", "tried"),
    [
        (2, [], ["jacobi", "amg"]),
        (3, [], ["jacobi"]),
        (2, ["--preconditioner", "amg"], ["amg"]),
        (2, [], ["jacobi", "amg", "jacobi"]),
    ],
    ids=["hard", "easy", "asked", "amg fails"],
)
def test_amg_is_taken_where_it_pays(drive, write, folder, monkeypatch, diagonal, options, tried):
    def refuse(*_):
        raise ovs.NotPositiveDefiniteError("the preconditioner is not positive definite")

    if len(tried) == 3:
        monkeypatch.setattr("overlapsolvers.amg.hierarchy.AlgebraicCycle.__init__", refuse)
    line = scipy.sparse.diags_array([-1.0, diagonal, -1.0], offsets=[-1, 0, 1], shape=(72, 72))
    order = np.random.default_rng(0).permutation(72**2)
    scipy.sparse.save_npz(file := io.BytesIO(), scipy.sparse.kronsum(line, line, "csr")[order][:, order])
    done = drive("cg", "--matrix", write("a.npz", file.getvalue()), "--solution", "x.npy", *options)
    assert done.returncode == 0 and re.findall(r"preconditioner: (\w+)", done.stdout) == tried, (
        done.stdout + done.stderr
    )
    np.testing.assert_allclose(np.load(folder / "x.npy"), np.linspace(1, 2, 72**2), atol=2e-4)


@pytest.mark.mpi
@pytest.mark.ranks(1, 2)
def test_amg_is_told_of_a_matrixs_nodes(drive, write, folder):
    line = scipy.sparse.diags_array([-1.0, 2, -1.0], offsets=[-1, 0, 1], shape=(25, 25))
    scipy.sparse.save_npz(file := io.BytesIO(), scipy.sparse.kron(scipy.sparse.kronsum(line, line), 1 + np.eye(3) / 9))
    command = "cg", "--matrix", write("a.npz", file.getvalue()), "--solution", "x.npy", "--preconditioner", "amg"
    as_scalars, by_default = drive(*command, "--block-size", "1").stdout, drive(*command).stdout
    assert "nodes: 3 unknowns each" in by_default
    many, few = (int(re.search(r"(\d+) iterations in", printed)[1]) for printed in (as_scalars, by_default))
    assert few < many / 1.5
    np.testing.assert_allclose(np.load(folder / "x.npy"), np.linspace(1, 2, 3 * 25**2), atol=2e-4)


@needs_data
@pytest.mark.mpi
@pytest.mark.parametrize("name", ["1138_bus", "bcsstk03", "gr_30_30", "nos4", "orsirr_1", "hor_131", "west0067"])
def test_the_public_matrices(drive, name):
    done = drive("cg", "--matrix", DATA / f"matrices/{name}.mtx")
    if name == "west0067":
        assert done.returncode and "zero on its diagonal in 65 of" in done.stderr
    else:
        assert done.returncode == 0, done.stderr
        assert ("GMRES(30), as A is not symmetric" in done.stdout) == (name in ("orsirr_1", "hor_131"))


@needs_data
def test_the_public_files_are_read():
    for name in ("1138_bus", "bcsstk03", "gr_30_30", "nos1", "nos2", "nos4", "hor_131", "orsirr_1", "west0067"):
        path = DATA / f"matrices/{name}.mtx"
        assert abs(read_matrix(path, 1e9) - mmread(path)).max() == 0
    for name, words in (("karate", "pattern"), ("bcsstk01_no_banner", "no banner")):
        with pytest.raises(ValueError, match=words):
            read_matrix(DATA / f"matrices/{name}.mtx", 1e9)
    assert course_files.read_input(DATA / "lecture/INPUT_128_5line.DAT") == Problem((128, 128, 128))
    assert course_files.read_mesh(DATA / "lecture/mesh.inp") == [(256, 256, 384), (2, 2, 3)]


def test_files_as_people_save_them(tmp_path):
    path = tmp_path / "a.mtx.gz"  # the contents say whether it is compressed, and how
    packed = [pack(MATRIX.encode()) for pack in (gzip.compress, bz2.compress, lzma.compress)]
    spelled = [
        ("symmetric", "hermitian"),
        ("real", "integer"),
        ("2 1 -1", "1.0e+00 2. -1 % a note"),
        ("2 2 2", "2 2 +2"),
    ]
    for data in [*saved_by_people(MATRIX), *packed, *(MATRIX.replace(*change).encode() for change in spelled)]:
        path.write_bytes(data)
        assert read_matrix(path, 1e9).toarray().tolist() == [[2.5, -1, 0], [-1, 2, 0], [0, 0, 4]]
    for data in saved_by_people(INPUT):
        path.write_bytes(data)
        assert course_files.read_input(path) == Problem((8, 6, 4), (0.125, 0.5, 1.0), 1e-8)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("3 3 4\n1", "3000000000000 3000000000000 4\n1", "limit"),
        ("3 3 4\n1", "2000000000 2000000000 4\n1", "at most 8 entries"),
        ("3 3 4\n1", "3 3 400000000000\n1", "too short"),
        ("2 2 2\n", "", "cut short"),
        ("2 2 2\n", "2 2 2\n3 1 1\n", "has more"),
        ("2 2 2", "1 2 -1", "both triangles"),
        ("2 2 2", "0 2 2", "from 1 to 3"),
        ("2 2 2", "2 2 2,5", "line 6.*decimal commas"),
        ("2 2 2", "2 2 2.5x", "line 6"),
        ("2 2 2", "2.5 2 2", "line 6.*whole numbers"),
        ("2 2 2", "2 2 nan", "not finite"),
        ("2 2 2", "2 2 2%", "line 6.*50% as 0.5"),
        ("real", "complex", "complex"),
        ("symmetric", "skew-symmetric", "diagonal is not zero"),
    ],
)
def test_bad_matrix_files(tmp_path, old, new, words):
    (path := tmp_path / "a").write_text(MATRIX.replace(old, new))
    with pytest.raises(ValueError, match=words):
        read_matrix(path, 1e9)


def test_dense_files_and_broken_archives(tmp_path):
    (path := tmp_path / "a").write_text("%%MatrixMarket matrix array real symmetric\n2 2\n1\n2\n3\n")
    assert read_matrix(path, 1e9).toarray().tolist() == [[1, 2], [2, 3]]
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        archive.add(path)
    with pytest.raises(ValueError, match="is a tar archive"):
        read_matrix(tmp_path / "a.tar.gz", 1e9)
    for pack in (gzip.compress, bz2.compress, lzma.compress):
        path.write_bytes(pack(MATRIX.encode())[:-12])
        with pytest.raises(ValueError, match="damaged or cut short"):
            read_matrix(path, 1e9)


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
@pytest.mark.parametrize("form", [np.array, scipy.sparse.coo_array])
def test_what_scipy_writes_as_matrix_market(tmp_path, form, symmetry):
    A = {"general": SQUARE, "symmetric": SQUARE + SQUARE.T, "skew-symmetric": SQUARE - SQUARE.T}[symmetry]
    scipy.io.mmwrite(tmp_path / "a.mtx", form(A), symmetry=symmetry)
    np.testing.assert_array_equal(read_matrix(tmp_path / "a.mtx", 1e9).toarray(), A)


def test_matrices_in_other_formats(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    A, b = scipy.sparse.csc_array(SQUARE), np.array([1, 2, 3])
    np.save("a.npy", SQUARE.astype(">f4"))
    np.savez("both.npz", K=SQUARE, f=b)
    scipy.sparse.save_npz("a.npz", A)
    scipy.io.savemat("both.mat", {"K": A, "f": b, "n": 3, "note": "mine"})
    scipy.io.savemat("collection.mat", {"Problem": {"name": "x", "Zeros": A * 0, "A": A, "b": b, "x": -b}})
    scipy.io.hb_write("a.rua", A)
    (tmp_path / "a.rb.gz").write_bytes(gzip.compress((tmp_path / "a.rua").read_bytes().replace(b"\n", b"\r\n")))
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_matrix(path, 1e9).toarray(), SQUARE, err_msg=path.name)
        with pytest.raises(ValueError, match="GB are free"):
            read_matrix(path, 100)
    for name in ("both.npz", "both.mat", "collection.mat"):
        assert read_vector(tmp_path / name, 3, 1e9).tolist() == [1, 2, 3]


def test_a_symmetric_harwell_boeing_file_from_fortran(tmp_path):
    header = ["A title".ljust(72) + "KEY".ljust(8), "".join(f"{n:14}" for n in (3, 1, 1, 1, 0))]
    header += ["RSA".ljust(14) + "".join(f"{n:14}" for n in (2, 2, 3, 0)), "(3I5)".ljust(16) * 2 + "(1P,3D12.4)"]
    data = ["    1    3    4", "    1    2    2", "  2.0000D+01 -1.0000D+00  3.0000D-01", ""]
    (tmp_path / "a.rsa").write_text("\n".join(header + data))
    assert read_matrix(tmp_path / "a.rsa", 1e9).toarray().tolist() == [[20, -1], [-1, 0.3]]


def test_bad_files_in_other_formats(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("complex.npy", 1j * SQUARE)
    np.save("nan.npy", SQUARE * np.nan)
    np.save("wide.npy", SQUARE[:2])
    np.savez("index.npz", format="csr", shape=(2, 2), data=[1.0, 1.0], indices=[0, 10**6], indptr=[0, 1, 2])
    scipy.sparse.save_npz("huge.npz", scipy.sparse.coo_array(([1.0], ([0], [0])), (2**40, 2**40)))
    scipy.io.savemat("two.mat", {"K": SQUARE, "M": SQUARE})
    (tmp_path / "short.mat").write_bytes((tmp_path / "two.mat").read_bytes()[:200])
    (tmp_path / "new.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    (tmp_path / "renamed.dat").write_bytes((tmp_path / "wide.npy").read_bytes())
    np.array([1211216, 1, 1, 1, 1, 0, 0, 0], ">i4").tofile("petsc.dat")
    causes = {"complex.npy": "need real", "nan.npy": "not finite", "wide.npy": "is 2 x 3", "huge.npz": "singular"}
    causes |= {"index.npz": "cannot be read", "two.mat": "holds K, M: name", "short.mat": "cannot be read"}
    causes |= {"new.mat": "-v7", "renamed.dat": "end its name in .npy", "petsc.dat": "PETSc's binary"}
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=cause):
            read_matrix(tmp_path / name, 1e9)


@pytest.mark.parametrize("name", ["x.mtx", "x.npy", "x.NPZ", "x.mat", "x.txt"])
def test_a_solution_can_be_the_next_right_hand_side(tmp_path, name):
    x = np.random.default_rng(0).normal(size=5)
    write_vector(tmp_path / name, x)
    np.testing.assert_array_equal(read_vector(tmp_path / name, 5, 1e9), x)
    with pytest.raises(ValueError, match=r"column of 4|4 entries"):
        read_vector(tmp_path / name, 4, 1e9)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_shortest_files_are_decoded(tmp_path, encoding):
    for contents, values in (("7", [7]), ("% \u03c4\n\u22121\n2\n", [-1, 2]), ('"3";\r\n4 % a note\r\n', [3, 4])):
        (tmp_path / "b").write_bytes(contents.encode(encoding))
        assert read_vector(tmp_path / "b", len(values), 1e9).tolist() == values


def test_utf_16_without_its_mark_is_named(tmp_path):
    (tmp_path / "a").write_text(INPUT, encoding="utf-16-le")
    for read in (course_files.read_input, lambda path: read_matrix(path, 1e9)):
        with pytest.raises(ValueError, match="UTF-16 with a BOM"):
            read(tmp_path / "a")


@pytest.mark.parametrize("word", ["50%", "50 %", '"50\xa0%";', "0,5", "#N/A", "5 kN"])
def test_a_right_hand_side_that_is_not_a_plain_number_is_refused(tmp_path, word):
    (tmp_path / "b").write_text(f"1\n{word}\n", encoding="utf-8")
    with pytest.raises(ValueError, match="line 2: expected 1 number"):
        read_vector(tmp_path / "b", 2, 1e9)


def test_a_long_file_is_judged_by_its_header(tmp_path):
    (path := tmp_path / "a.gz").write_bytes(gzip.compress(MATRIX.replace("3 3 4\n1", "3 3 40000000\n1").encode()))
    with open(path, "ab") as file:  # a reader that went on would find it damaged
        file.write(gzip.compress(b"% a comment".ljust(2**23), 1) + gzip.compress(b"1 1 1\n")[:-12])
    with pytest.raises(ValueError, match="needs about 8 GB"):
        read_matrix(path, 1e9)


@pytest.mark.mpi
def test_no_output_replaces_an_input(drive, write, comm, folder):
    write("a.mtx", MATRIX)
    write("INPUT.DAT", INPUT)
    if comm.rank == 0:
        (folder / "link").symlink_to("INPUT.DAT")
    for arguments in ("--matrix a.mtx --json ./a.mtx", "--input INPUT.DAT --trace link"):
        done = drive("cg", *arguments.split())
        assert done.returncode and "must name different files" in done.stderr
    assert (folder / "a.mtx").read_text() == MATRIX and (folder / "INPUT.DAT").read_text() == INPUT


@pytest.mark.mpi
def test_no_solution_replaces_another_unasked(drive, write, folder):
    write("a_0.1.mtx", MATRIX)
    for b in ("0.5 3 12", "1 6 24", "0.5 3 12"):
        write("b", b.replace(" ", "\n"))
        assert drive("cg", "--matrix", "a_0.1.mtx", "--rhs", "b").returncode == 0
        if b == "1 6 24":
            (folder / "a_0.1-solution.mtx").chmod(0o600)
    found = {path.name: mmread(path).round(6).ravel().tolist() for path in folder.glob("*solution*")}
    assert found == {"a_0.1-solution.mtx": [1, 2, 3], "a_0.1-solution-2.mtx": [2, 4, 6]}
    assert (folder / "a_0.1-solution.mtx").stat().st_mode & 0o777 == 0o600


@pytest.mark.mpi
def test_a_users_own_copy_of_the_solution_stays(drive, write, folder):
    mine = "%%MatrixMarket matrix array real general\n% by hand\n3 1\n1\n1.5\n2\n"
    write("a.mtx", "," + MATRIX.replace(" ", "\u2009"))
    write("a-solution.mtx", mine)
    assert drive("cg", "--matrix", "a.mtx").returncode == 0
    assert (folder / "a-solution.mtx").read_text() == mine and (folder / "a-solution-2.mtx").exists()
