"""A flow never writes over a run that would then be lost."""

import os
import shutil
import signal

import numpy as np
import pytest
from helpers.flows import channel, dye, whole, without_netcdf

import overlapsolvers as ovs
from overlapsolvers.flows.io import checkpoint

pytestmark = pytest.mark.mpi

load = ovs.ChannelFlow.load


@pytest.fixture(autouse=True)
def _text_alone(monkeypatch):
    without_netcdf(monkeypatch)


def on_root(comm, action):
    comm.Barrier()
    return comm.bcast(action() if comm.rank == 0 else None)


def contents(comm, folder):
    """The bytes of each file in a folder, by its name there."""
    return on_root(comm, lambda: {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()})


def first_run(folder, **options):
    """Two steps, with statistics and a snapshot."""
    flow = channel(statistics_every=1, **options)
    flow.perturb()
    flow.run(steps=2, output=folder, snapshot_every=2)
    return flow


@pytest.mark.parametrize(
    "changes", [{"nx": 4, "nz": 8}, {"scalars": []}, {"budget": True}, {"re_tau": 100}, {"statistics_from": 9.0}]
)
@pytest.mark.costly
def test_a_changed_flow_keeps_the_earlier_run(comm, folder, changes):
    first_run(folder, scalars=[dye()])
    before = contents(comm, folder)
    flow = load(folder / "checkpoint", **changes)
    flow.run(steps=2, output=folder, snapshot_every=1, checkpoint_seconds=1e-9)
    flow.run(steps=1, output=folder)
    load(folder / "checkpoint").run(steps=1, output=folder)
    assert flow.kept_aside == (folder.resolve() / "earlier-1",) and not (folder / "earlier-2").exists()
    assert contents(comm, folder / "earlier-1") == before
    assert load(folder / "checkpoint").steps == 6
    assert sorted(path.stem[-1] for path in folder.glob("snapshots/*.xmf")) == ["3", "4"]


def test_each_change_keeps_its_own_past_even_without_hard_links(comm, folder, monkeypatch):
    def unsupported(*_):
        raise OSError("no hard links here")

    monkeypatch.setattr("pathlib.Path.hardlink_to", unsupported)
    channel(re_tau=10).save(folder)
    for re_tau in (20, 30):
        load(folder, re_tau=re_tau).save(folder)
    assert [load(folder / name).options["re_tau"] for name in ("earlier-1", "earlier-2", "")] == [10, 20, 30]


def test_a_changed_flow_that_saves_into_a_run_keeps_all_of_it(comm, folder, monkeypatch):
    monkeypatch.undo()  # statistics.nc too
    first_run(folder)
    before = contents(comm, folder)
    load(folder / "checkpoint", nx=4).save(folder / "checkpoint")
    assert contents(comm, folder / "earlier-1") == before and not (folder / "profiles.txt").exists()


def test_a_changed_thermal_flow_keeps_the_earlier_run(folder):
    ovs.ThermalFlow(nx=4, ny=4, nz=8, viscosity=0.1).save(folder / "checkpoint")
    for viscosity, kept in ((0.1, 0), (0.2, 1)):
        flow = ovs.ThermalFlow.load(folder / "checkpoint", viscosity=viscosity)
        flow.run(steps=0, output=folder)
        assert [ovs.ThermalFlow.load(old / "checkpoint").options["viscosity"] for old in flow.kept_aside] == [
            0.1
        ] * kept


def test_nothing_is_kept_where_nothing_would_be_lost(comm, folder):
    first_run(folder / "a")
    before = contents(comm, folder / "a")
    elsewhere = load(folder / "a/checkpoint", nx=4)
    elsewhere.run(steps=1, output=folder / "b")
    assert contents(comm, folder / "a") == before
    same = load(folder / "a/checkpoint", cfl=0.1)
    same.run(steps=1, output=folder / "a")
    unrelated = channel(statistics_every=0)
    unrelated.run(steps=1, output=folder / "a", overwrite=True)
    assert elsewhere.kept_aside == same.kept_aside == unrelated.kept_aside == ()
    assert not list(folder.rglob("earlier*")) and not (folder / "a/profiles.txt").exists()


def test_statistics_that_have_no_successor_are_kept(comm, folder):
    flow = first_run(folder)
    before = {name: data for name, data in contents(comm, folder).items() if "/" not in name}
    flow.reset_statistics()
    flow.run(steps=0, output=folder)
    (kept,) = flow.kept_aside
    assert "profiles.txt" in before and contents(comm, kept) == before and not (folder / "profiles.txt").exists()


@pytest.mark.parametrize("origin", ["the run", "checkpoint", "copy", "checkpoint-unstable"])
def test_a_flow_that_was_left_behind_is_refused(comm, folder, origin):
    stale = first_run(folder)
    if origin in ("copy", "checkpoint-unstable"):
        on_root(comm, lambda: shutil.copytree(folder / "checkpoint", folder / origin))
    if origin != "the run":
        stale = load(folder / origin)
    load(folder / "checkpoint").run(steps=2, output=folder, snapshot_every=1)
    before = contents(comm, folder)
    for write in (
        lambda: stale.run(steps=1, output=folder),
        lambda: stale.save(folder / "checkpoint"),
        lambda: stale.snapshot(folder / "snapshots/step-000000004.xmf"),
        lambda: stale.save_statistics(folder),
    ):
        with pytest.raises(FileExistsError, match=r"(step 4, which this flow, at step 2|in use).*restart from it"):
            write()
    assert contents(comm, folder) == before and stale.steps == 2

    stale.run(steps=1, output=folder, overwrite=True)
    assert load(folder / "checkpoint").steps == 3
    assert [load(kept / "checkpoint").steps for kept in stale.kept_aside] == ([] if origin == "copy" else [4])


def test_a_save_replaces_an_unrelated_checkpoint_or_one_that_is_no_later(folder):
    first_run(folder / "run")
    for _ in range(2):  # a script that is run again
        flow = load(folder / "run/checkpoint")
        flow.step()
        flow.save(folder / "result")
    channel().save(folder / "result")
    assert load(folder / "result").steps == 0
    with pytest.raises(FileExistsError, match="neither came from nor wrote"):
        flow.save(folder / "result")


def test_a_run_keeps_all_other_writers_out_but_not_its_own_flow(comm, folder):
    flow, other = first_run(folder), channel()

    def meanwhile(_):
        for write in (
            lambda: other.save(folder / "checkpoint"),
            lambda: other.snapshot(folder / "snapshots/step-000000002.xmf"),
            lambda: other.run(steps=1, output=folder, overwrite=True),
        ):
            with pytest.raises(FileExistsError, match=r"another job.*process \d+ on "):
                write()
            flow.save(folder / "checkpoint")

    flow.run(steps=1, output=folder, callback=meanwhile)
    other.save(folder / "checkpoint")
    assert not list(folder.rglob(".*"))


def test_a_copy_of_a_running_folder_goes_on(comm, folder):
    def meanwhile(_):
        on_root(comm, lambda: shutil.copytree(folder / "a", folder / "b"))
        on_root(comm, lambda: (folder / "b/.lock").touch())  # as earlier releases left
        load(folder / "b/checkpoint").run(steps=2, output=folder / "b")

    first_run(folder / "a").run(steps=1, output=folder / "a", callback=meanwhile)
    assert [load(folder / name / "checkpoint").steps for name in "ab"] == [3, 4]


def drop_locks(comm, folder):
    """Do what a job on another host does to an owner that seems dead."""
    on_root(comm, lambda: [path.unlink() for path in folder.glob(".overlapsolvers-lock*")])


@pytest.mark.parametrize("usurped", [False, True])
def test_a_run_that_lost_its_lock_goes_on_only_if_nothing_was_written(comm, folder, usurped):
    def meanwhile(_):
        drop_locks(comm, folder / "checkpoint")
        if usurped:
            load(folder / "checkpoint").run(steps=3, output=folder)

    flow = first_run(folder)
    if usurped:
        with pytest.raises(FileExistsError, match="step 5, which this flow, at step 3"):
            flow.run(steps=1, output=folder, callback=meanwhile)
    else:
        flow.run(steps=1, output=folder, callback=meanwhile)
    assert load(folder / "checkpoint").steps == (5 if usurped else 3)


def once_before(monkeypatch, owner, method, action):
    """Have ``action`` happen just before the next call of a method."""
    original = getattr(owner, method)

    def patched(*args, **options):
        monkeypatch.setattr(owner, method, original)
        action()
        return original(*args, **options)

    monkeypatch.setattr(owner, method, patched)


def test_a_save_that_lost_its_lock_does_not_commit(comm, folder, monkeypatch):
    flow, other = channel(), channel(re_tau=50)
    once_before(monkeypatch, ovs.Layout, "save", lambda: (drop_locks(comm, folder), other.save(folder)))
    with pytest.raises(FileExistsError, match=r"lock on .* is gone"):
        flow.save(folder)
    assert load(folder).options["re_tau"] == 50
    assert on_root(comm, lambda: set(folder.iterdir()) == set(checkpoint.files(folder)))


@pytest.mark.parametrize("options", [{}, {"nx": 4}])
def test_a_checkpoint_that_is_replaced_while_it_is_loaded(folder, monkeypatch, options):
    channel().save(folder)
    newer = channel(**options)
    newer.perturb()
    newer.step()
    once_before(monkeypatch, ovs.Layout, "load", lambda: newer.save(folder))
    flow = load(folder)
    assert flow.steps == 1
    np.testing.assert_array_equal(whole(flow), whole(newer))
    flow.save(folder)  # it knows which one it read


def test_arrays_reach_the_disk_before_the_manifest_names_them(comm, folder, monkeypatch):
    flow, events, fsync, replace = channel(), [], os.fsync, os.replace
    monkeypatch.setattr(os, "fsync", lambda file: (events.append(os.fstat(file).st_ino), fsync(file)))
    monkeypatch.setattr(os, "replace", lambda old, new: (events.append(new.name), replace(old, new)))
    flow.save(folder)
    events = comm.bcast(events)
    commit = events.index("manifest.json")
    for file in folder.iterdir():
        assert file.stat().st_ino in events[: events.index(file.name)]
        assert file.name == "manifest.json" or folder.stat().st_ino in events[events.index(file.name) : commit]


@pytest.mark.parametrize(("overwrite", "steps"), [(False, 3), (True, 2)])
def test_ctrl_c_saves_a_lone_ranks_run_but_spares_another(own_folder, overwrite, steps):
    from mpi4py import MPI

    with ovs.Runtime(MPI.COMM_SELF, threads=1) as runtime:
        flow = first_run(own_folder, runtime=runtime)
        flow = channel(runtime=runtime) if overwrite else flow
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            with pytest.raises(KeyboardInterrupt):
                flow.run(output=own_folder, overwrite=overwrite, callback=lambda _: signal.raise_signal(signal.SIGINT))
        finally:
            signal.signal(signal.SIGINT, handler)
        assert load(own_folder / "checkpoint", runtime).steps == steps and not list(own_folder.rglob(".*"))


def test_ctrl_c_in_mid_step_saves_nothing(own_folder):
    from mpi4py import MPI

    def force(flow):
        if flow.steps == 3:
            raise KeyboardInterrupt
        return 0.0, 0.0, 0.0

    with ovs.Runtime(MPI.COMM_SELF, threads=1) as runtime:
        flow = first_run(own_folder, force=force, runtime=runtime)
        before = contents(MPI.COMM_SELF, own_folder)
        with pytest.raises(KeyboardInterrupt):
            flow.run(steps=5, output=own_folder)
        assert contents(MPI.COMM_SELF, own_folder) == before


def test_a_folder_without_a_checkpoint_is_not_said_to_have_one(comm, folder):
    first_run(folder)
    on_root(comm, lambda: shutil.rmtree(folder / "checkpoint"))
    with pytest.raises(FileExistsError, match=r"no checkpoint, but it holds profiles\.txt"):
        channel().run(steps=1, output=folder)
