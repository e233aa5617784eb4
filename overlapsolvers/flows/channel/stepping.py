"""The time step of the flow between two walls, after Yamamoto et al. (2021).

The incompressible Navier-Stokes equations, with viscosity nu, and driven along x by a mean pressure gradient -G, are::

    du/dt = H + G e_x - grad(p + q),      H = -div(u u - q I) + nu lap(u) + force + buoyancy,      div(u) = 0

Here q ~ w w is moved from the convective term to the pressure, which saves a transform (``transform_kernels.py``).
Each scalar has an equation like it, with no pressure. The fields are held as Fourier modes in x and y, on staggered
cells in z (``grid.py``). A time step is three stages of Runge-Kutta, or one of Adams-Bashforth (``integrators.py``).
Each stage, of length dt, is a fractional step, which is `ChannelStepper._take_stage`:

1. Form the products, such as ``u u - q``, at the points of a finer grid, and transform them back to modes.
2. Add the explicit terms of this stage and of the last, with the integrator's weights:  ``u += a H + b H_last``.
3. Move the walls on to the stage's end (``walls.py``). Add what is steady: ``u += dt G e_x``, and what the walls and
   the sources supply. If the diffusion along z is implicit, solve for it (``implicit.py``).
4. If the flow rate is held, G was left out. Add as much of it as restores the rate.
5. Find ``-div(u)``.
6. Solve ``-lap(phi) = -div(u)`` for ``phi = dt (p + q)``: a tridiagonal system along z for each kx and ky.
7. Project:  ``u -= grad(phi)``,  which leaves ``div(u) = 0``.

Steps 1 and 2 are in ``sweeps.py``, and steps 5 to 7 in ``projection.py``. Each rank holds whole planes, so the FFTs
need no messages. Steps 1, 5 and 7 exchange ghost planes, and the systems of steps 3 and 6 run across all the ranks.
``step_size.py`` says how long a step may be. ``profiles.py`` and ``brief_stages.py`` keep round-off small.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...errors import NonFiniteError
from ...layout import arrays
from ...layout.layout import Layout
from ...runtime.runtime import Runtime, context_of, runtime_or_default
from ..flow import Flow
from ..options import takes
from ..state import CLOCK_ROUND_OFF
from . import fields as conversions
from . import start as starts
from .blow_up import Bounds
from .brief_stages import BRIEF, BRIEF_IN_DOUBLE, SPAN, StageChange
from .diffusion import DiffusionAlongZ
from .disturbances import Survey
from .force_trials import ForceTrials
from .forcing import Forcing
from .grid import ChannelGrid
from .implicit import Implicit
from .integrators import INTEGRATORS, TimeStage
from .options import ChannelOptions
from .profiles import Profiles, ProfilesApart
from .projection import Projection
from .state import ChannelState
from .statistics import Sums
from .step_size import ForceScales, StepSize
from .sweeps import ExplicitTerms
from .wall_trials import WallTrials
from .walls import TOLERANCE, MovingWalls


class _Jump(NamedTuple):
    """The walls' last jump between two steps."""

    next_step: int
    """The number of the step that follows it."""
    pressure: np.ndarray | None
    """The modes that it adds to that step's pressure, if any."""


class ChannelStepper(Flow):
    """The base of `ChannelFlow`: its fields and its step. Collective, as are its methods."""

    _KIND, _OPTIONS, _STATE = "ChannelFlow", ChannelOptions, ChannelState
    _options: ChannelOptions
    _state: ChannelState

    @takes(ChannelOptions)
    def __init__(self, *, runtime: Runtime | None = None, **arguments: Any) -> None:
        runtime = runtime_or_default(runtime)
        with context_of(runtime) as context:
            super().__init__(context, arguments)
            self._set_up(runtime)

    def _set_up(self, runtime: Runtime) -> None:
        options, state = self._options, self._state
        state.gradient = options.pressure_gradient

        # The grid.
        nz, ny, nx = options.nz, options.ny, options.nx
        self.layout = Layout((nz, ny, nx), periodic=(False, True, True), runtime=runtime)
        self._grid = grid = ChannelGrid(self.layout, options.lx, options.ly, options.faces(), options.complex_dtype())
        dy, dx = options.ly / ny, options.lx / nx
        self._points = grid.z, dy * np.arange(ny), dx * np.arange(nx)
        faces = grid.faces, dy * (np.arange(ny + 1) - 0.5), dx * (np.arange(nx + 1) - 0.5)
        self.faces = tuple(map(arrays.read_only, faces))

        # The fields.
        shape = 3 + len(options.scalars), grid.plane_count + 2, *grid.modes
        self._fields = fields = grid.engine.zeros(shape, grid.dtype)
        self._velocity = fields[:3]
        self._diffusion = diffusion = DiffusionAlongZ(grid, options)
        self._profiles = profiles = (ProfilesApart if options.is_single() else Profiles)(
            options, grid, fields, diffusion
        )

        # What steps them.
        self._projection = Projection(options, grid, self._velocity)
        self._limits = StepSize(options, state, grid, diffusion)
        self._explicit = ExplicitTerms(options, grid, fields, profiles, diffusion, self._limits.decay_as_convection)
        self._implicit = Implicit(options, grid, fields, diffusion) if options.viscous == "implicit" else None

        # The force.
        self._forcing = None if options.force is None else Forcing(grid, options.force)
        turn = self._limits.turn
        self._force_trials = self._forcing and ForceTrials(grid, self._forcing, self._velocity, profiles, turn)

        # The walls.
        self._walls = MovingWalls(grid, options.walls, self._velocity, profiles) if options.has_moving_wall() else None
        self._wall_trials = None
        if self._walls and options.has_wall_function():
            parts = self._walls, self._velocity, profiles, diffusion
            self._wall_trials = WallTrials(options, grid, *parts, turn)
        self._jump: _Jump | None = None

        # What gives the pressure of a brief stage.
        solvers = self._explicit, self._implicit, self._projection
        self._change = StageChange(grid, fields, diffusion, *solvers, self._walls)

        # What watches them.
        self._survey = Survey(grid, fields, profiles, diffusion.diffusivity, options.buoyancy())
        self._bounds = Bounds(options, state)
        self._sums = Sums(options, state, grid, diffusion, profiles)

        # The initial fields. A checkpoint has its own, and its walls' functions may know nothing of t = 0.
        walls = None if self._is_being_loaded else self._walls
        on_walls = walls.means_of(walls.wanted.modes(self, 0.0)) if walls else np.zeros((2, 3))
        for c, profile in starts.mean_profiles(grid, options, diffusion, on_walls).items():
            profiles.set(c, profile[grid.own])
        if walls:
            self._follow_walls()
        self._restart_integrator()

    # The time step. All of it is collective.

    def _advance(self, dt: float, *, on_trial: bool) -> bool:
        if self._options.is_single() and self.steps % 100 == 99:
            self._check_that_steps_register(dt, 100)
        if not on_trial:
            self._check_that_walls_register(dt)
        stages = INTEGRATORS[self._options.integrator].stages(dt, self._state.history_for(dt, self._grid.dtype))
        if self._forcing or self._wall_trials:
            return self._advance_from_copy(stages, dt, on_trial=on_trial)
        self._take_stages(stages, dt)
        return True

    def _take_stages(self, stages: list[TimeStage], dt: float) -> None:
        if self._options.bulk_velocity is not None and not self._state.history_dt:  # a new field jumps to the flow rate
            mean = self._profiles.means()[0]
            self._profiles.set(0, mean + (self._options.bulk_velocity - self._grid.mean_over_z(mean)))
        for stage, end in zip(stages, [*(later.start for later in stages[1:]), dt], strict=True):
            if self._forcing:
                self._evaluate_force(self.time + stage.start, stage.dt)
            self._take_stage(stage, self.time + end, dt)

    def _take_stage(self, stage: TimeStage, end: float, dt: float) -> None:
        """It ends at the time ``end``. ``dt`` is the whole step's, for the message of a blow-up."""
        last_dt, projection = self._state.history_dt, self._projection
        walls_read_flow = bool(self._walls and self._walls.wanted.reads_flow)  # and they may amplify phi's round-off
        courant = stage.dt * self._state.joint_rate
        needs_change = (courant < BRIEF or walls_read_flow) if self._options.is_single() else courant < BRIEF_IN_DOUBLE
        needs_change |= self._change.is_too_brief_for_walls(stage.dt)

        def finish() -> None:
            try:
                better_phi = self._change.potential(stage, last_dt) if needs_change else None
                self._drive_and_diffuse(stage.dt, last_dt)  # 3
                if self._options.bulk_velocity is not None:
                    self._hold_flow_rate(self._options.bulk_velocity, stage.dt)  # 4
                self._project(twice=projection.leaves_divergence)  # 5, 6, 7
            except NonFiniteError:
                raise self._blow_up("a field is not finite", dt) from None
            if better_phi is not None:
                projection.potential[...] = better_phi
            self._state.history_dt = stage.dt  # now, as a wall may read the pressure, which is phi over this

        if needs_change:
            self._change.begin(stage)
        self._add_explicit_terms(stage, dt)  # 1, 2
        if self._walls and self._wall_trials:
            self._walls.move(self, end, finish, self._arrays_of_state())
        else:
            finish()
        self._note_walls(end, stage.dt)

    def _arrays_of_state(self) -> list[np.ndarray]:
        """Those that steps 3 to 7 change."""
        return [self._fields, self._profiles.apart, self._profiles.levels, self._projection.potential]

    def _advance_from_copy(self, stages: list[TimeStage], dt: float, *, on_trial: bool) -> bool:
        """`_advance`, from a copy. The step is taken back if a function of the user's fails, or finds it too long."""
        arrays = self._arrays_of_state()
        if self._walls:
            arrays += [self._walls.present, self._profiles.on_walls]
        if past := self._change.walls_past:
            arrays += [past.velocities, past.ages]
        if stages[0].last:  # the step needs the history of the one before
            arrays.append(self._explicit.history)
        copies = [array.copy() for array in arrays]
        numbers = copy.copy(self._state)
        force_trials, wall_trials = (self._force_trials, self._wall_trials) if on_trial else (None, None)
        is_taken = False
        feedback = 0.0
        try:
            if self._wall_trials and not on_trial:  # or else `_own_step` has done it
                self._follow_walls()
            if force_trials:
                force_trials.begin_trial(self, stages, dt)
            if wall_trials:
                wall_trials.begin_trial()
            self._take_stages(stages, dt)
            if force_trials:
                feedback = force_trials.end_trial(self, dt, copies[0][:3])
            if wall_trials:
                feedback = max(feedback, wall_trials.end_trial(dt, self._state.speed))
            if self._forcing and self._options.budget and self._is_sampled(self.steps + 1, self.time + dt):
                self._evaluate_force(self.time + dt, 0.0)  # now, so that the step and its sample stand or fall together
            is_taken = feedback <= 2
        finally:
            if not is_taken:
                for array, values in zip(arrays, copies, strict=True):
                    array[...] = values
                vars(self._state).update(vars(numbers))
                self._is_whole = True
        self._state.feedback_rate = min(feedback, 8) / dt
        return is_taken

    def _follow_walls(self) -> float:
        """Between steps, give the walls the velocity that they ask for now. Returns by what share they lagged.

        They lag at the start, and if the user has changed a field, the time, or what their functions depend on. Those
        that read the flow always lag a little, by the tolerance of the last stage.
        """
        assert self._walls
        lag = self._walls.lag(self)
        if lag > (10 * TOLERANCE if self._walls.wanted.reads_flow else 0.0):
            self._note_jump(self._jump_walls())
        return lag

    def _jump_walls(self) -> np.ndarray:
        """Move the walls in no time, and project the velocity. Returns the jump's phi, and keeps the last stage's."""
        assert self._walls
        potential = self._projection.potential
        of_last_stage, of_jump = potential.copy(), np.empty_like(potential)

        def finish() -> None:
            self._project(twice=self._options.is_single())
            of_jump[...] = potential
            potential[...] = of_last_stage

        self._walls.move(self, self.time, finish, self._arrays_of_state())
        self._note_walls(self.time, 0.0)
        self._limits.note(self._explicit.measure())
        return of_jump

    def _note_jump(self, phi: np.ndarray) -> None:
        """Keep what a jump adds to the next step's pressure. Not collective.

        A lone jump adds nothing, as its impulse is over at once. But a wall that run's callback sets after every step
        does all its accelerating in jumps, which the stages' pressure lacks. So if the last step began with a jump too,
        this one's phi counts, spread over that step.
        """
        assert self._walls
        last_step_had_one = self._jump is not None and self._jump.next_step == self.steps
        counts = last_step_had_one and self._state.history_dt and not self._walls.wanted.reads_flow
        self._jump = _Jump(self.steps + 1, phi / self.last_dt if counts else None)

    def _fit_to_walls(self) -> None:
        """Give a new velocity that of the walls, as they were last, and project it."""
        conversions.clear_wall(self._grid, self._velocity[2])
        if self._walls:
            self._walls.impose(self._walls.present)
        self._project(twice=self._options.is_single())

    def _note_walls(self, time: float, dt: float) -> None:
        """Keep what the moving walls have done up to this time, for ``dt``. Not collective."""
        if past := self._change.walls_past:
            past.note_stage(dt)
        if self._walls and self._walls.wanted.sizes.any():
            self._bounds.allow_for_walls(self._walls.wanted.sizes, dt)
            self._state.wall_time = time

    def _evaluate_force(self, time: float, dt: float) -> None:
        """Call the force, which will act for ``dt``."""
        assert self._forcing and self._force_trials
        with self._timed("force"):
            force = self._forcing.at(self, time)
            self._force_trials.compare(time, force)
            size = self._forcing.set_present(force)
        self._bounds.allow_for_force(size, dt)
        if size:
            self._state.force_time = time

    def _add_explicit_terms(self, stage: TimeStage, dt: float) -> None:
        """Steps 1 and 2."""
        with self._timed("momentum"):
            extremes = self._explicit.advance(stage)
            time = self.time + stage.start
            if symptom := self._bounds.symptom(extremes, time):
                raise self._blow_up(symptom, dt)
            self._limits.note(extremes)
            if self.steps % 100 == 0 and not stage.start and self._bounds.is_calm(extremes, time):
                self._state.calm_rate = self._state.rate
            self._profiles.add_explicit_terms(self._explicit.history, stage.present)
            if self._forcing:
                self._forcing.add(self._fields, self._explicit.history, stage.present)

    def _drive_and_diffuse(self, dt: float, last_dt: float) -> None:
        """Step 3. ``last_dt`` is the length of the stage before, or zero if there was none."""
        self._profiles.in_modes += dt * self._profiles.supply()
        if self._options.bulk_velocity is None:
            self._profiles.in_modes[0] += dt * self._state.gradient
        if self._implicit:
            with self._timed("implicit"):
                self._implicit.solve(dt, self._projection.potential, last_dt)

    def _hold_flow_rate(self, bulk_velocity: float, dt: float) -> None:
        """Step 4: ``u += G gain``. The gain is dt, but for what implicit viscosity takes of it near the walls."""
        gain: np.ndarray | float
        if self._implicit:
            gain = dt * self._implicit.response(dt)
            mean_gain = self._grid.mean_over_z(gain)
        else:
            gain = mean_gain = dt
        self._state.gradient = (bulk_velocity - self._grid.mean_over_z(self._profiles.means()[0])) / mean_gain
        self._profiles.in_modes[0] += self._state.gradient * gain

    def _project(self, *, twice: bool) -> None:
        """Take the divergence away; and if ``twice``, then also what round-off has left of it."""
        self._project_once()
        if twice:
            phi = self._projection.potential.copy()
            self._project_once()
            self._projection.potential += phi
        self._profiles.collect()

    def _project_once(self) -> None:
        """Steps 5 to 7: solve ``-lap(phi) = -div(u)``, and subtract grad(phi) from u."""
        with self._timed("projection"):
            self._projection.find_inflow(self._projection.potential)  # 5
        with self._timed("tridiagonal"):
            self._projection.solve()  # 6
        with self._timed("projection"):
            self._projection.subtract_gradient()  # 7

    def _after_step(self) -> None:
        """Add a sample to the statistics, if one is due."""
        if self._is_sampled(self.steps, self.time):
            with self._timed("statistics"):
                self._engine.move(self._explicit.ghosts)
                if budget := self._sums.budget:
                    budget.add(self._velocity, self._modified_pressure(), self.last_dt)
                    if self._forcing:
                        budget.add_force(self._velocity, self._forcing.present, self.last_dt)
                self._sums.add(self._fields, self.last_dt)

    def _is_sampled(self, steps: int, time: float) -> bool:
        """Whether a sample is due after so many steps, and at this time. Not collective."""
        every = self._options.statistics_every
        return bool(every and steps % every == 0 and time >= self._options.statistics_from)

    def _restart_integrator(self) -> None:
        """Forget the history and the pressure, after a field was set. The steps then start short again."""
        self._state.history_dt = 0.0
        self._explicit.history[...] = 0
        self._projection.potential[...] = 0
        self._jump = None
        extremes = self._explicit.measure()
        self._bounds.start_from(extremes)
        self._limits.note(extremes)
        self._state.calm_rate = self._state.rate

    def _modified_pressure(self) -> Callable[[int], np.ndarray]:
        """A function, not collective, that gives the modes of p + q in a plane."""
        of_stage = self._projection.modified_pressure(self._state.history_dt, self._options.implicit_viscosity())
        of_jump = self._jump.pressure if self._jump and self._jump.next_step == self.steps else None
        hydrostatic = self._profiles.hydrostatic_pressure()
        if of_jump is None and not hydrostatic.any():
            return of_stage

        def in_plane(k: int) -> np.ndarray:
            modes = of_stage(k).astype(complex) + (0 if of_jump is None else of_jump[k])
            modes[0, self._grid.ky_zero] += hydrostatic[k - 1]
            return modes

        return in_plane

    # The size of a step, and blowing up.

    def _longest_step(self) -> float:
        longest, _ = self._longest_for_the_present()
        return self._resolving_functions(longest)

    def _own_step(self, time_left: float) -> float:
        walls_have_jumped = bool(self._wall_trials and self._follow_walls() > self._limits.turn)
        self._check_that_walls_register(time_left)
        longest, force = self._longest_for_the_present()
        last_dt = self.last_dt if self._state.history_dt else 0.0
        dt = self._limits.after(last_dt, longest, has_jumped=force.has_jumped or walls_have_jumped)
        ahead = min(dt, time_left)  # no function must be asked about a time after the end of the run
        resolved = self._resolving_functions(ahead)
        return dt if resolved == ahead else resolved

    def _resolving_functions(self, dt: float) -> float:
        """This step, or a shorter one if the force or a wall changes too much in it."""
        for trials in (self._force_trials, self._wall_trials):
            if trials:
                dt = trials.resolved(self, dt, self._state.speed)
        return dt

    def _longest_for_the_present(self) -> tuple[float, ForceScales]:
        """The step that the fields allow, and the force as it is now; and what that was found to be."""
        with self._timed("step size"):
            disturbances = self._survey.take(self._options.bulk_velocity)
            force = self._force_trials.scales(self, self._state.speed) if self._force_trials else ForceScales()
            longest = self._limits.longest(disturbances, force)
        if self._force_trials or self._wall_trials:  # which sample their functions every thousandth of this
            longest = min(longest, max(self.time, 1.0))
        return longest, force

    def _check_that_steps_register(self, dt: float, steps: int) -> None:
        """Raise, before a step has begun, if so many of this size are too short for single precision."""
        if self._limits.is_too_short_for_single(dt, steps, self._survey.take(self._options.bulk_velocity)):
            message = (
                f"steps of {dt:.3g} change the disturbances by less than single precision can add to them. Take longer "
                "ones, as viscous='implicit' may allow; or save the flow, and load it with dtype=np.float64"
            )
            raise self._refused_step(message)

    def _check_that_walls_register(self, dt: float) -> None:
        """Raise, before a step has begun, if round-off would swamp the walls' change in it, and so the pressure."""
        if not (self._wall_trials and (past := self._change.walls_past)):
            return
        least = CLOCK_ROUND_OFF * max(abs(self.time), 1.0)
        if self._change.is_too_brief_for_walls(past.ages[0] + dt):
            least = max(least, SPAN)
        if dt < least:
            message = f"a step of {dt:.3g} is too short to give the walls' acceleration. Take one over {least:.2g}"
            raise self._refused_step(message)

    def _stability_limits(self) -> dict[str, float]:
        return self._limits.stability_limits()

    def _last_step_was_unstable(self) -> bool:
        return self._limits.is_unstable(self.last_dt)

    def _check_health(self) -> None:
        """Check the present fields, as a step checks only those that it starts from. Collective."""
        if symptom := self._bounds.symptom(self._explicit.measure(), self.time):
            raise self._blow_up(symptom, self.last_dt)
