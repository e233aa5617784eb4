"""The flow's own choice of its step. Nothing is collective. A *rate* is one over a time.

The step is the shortest that these allow:

1. Convection. The fastest wave that the grid can hold has the Courant number ``cfl``.
2. Diffusion. The fastest decay is stable, also in a plane where such a wave is being carried along.
3. Under Adams-Bashforth, diffusion outweighs the growth that the scheme gives to every wave.
4. Accuracy. A stable step may still damp a wave by 6%, which does no harm to the shortest eddies of turbulence. But the
   waves that *hold the energy* (``disturbances.py``) turn by at most ``cfl / 10`` radians. Weak ones on a mean flow
   turn by half that: turbulence soon forgets an error, but they keep it. The slowest decay is followed too.
5. Acceleration. The speed that the fluid can gain in a step raises the Courant number by at most ``cfl / 10``.
6. Growth. The steps start short, and each is at most twice the last.

A force may shorten it further (``force_trials.py``), and so may a wall that follows a function (``wall_trials.py``).
"""

from __future__ import annotations

import math
from typing import NamedTuple

from .diffusion import DiffusionAlongZ
from .disturbances import Disturbances
from .grid import ChannelGrid
from .integrators import INTEGRATORS
from .options import ChannelOptions
from .state import ChannelState
from .sweeps import Extremes

_LEAST_TURN = 0.02  # radians. With no viscosity, Adams-Bashforth then amplifies a wave by 4e-8 in a step
_LONGEST_WAVE = math.pi / 2  # the wavenumber of half a sine from wall to wall
_FAINT = 2e-6  # a step's relative change, of which single precision may round a few percent away
_MOST_LOST = 1e-3


class ForceScales(NamedTuple):
    """What the user's force asks of the step."""

    sizes: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """The largest acceleration along x, y and z."""
    feedback: float = 0.0
    """The rate at which it damps, turns or amplifies the velocity: its change over the velocity's."""
    has_jumped: bool = False
    """Whether the user has changed it much since the last step."""


class StepSize:
    """A channel flow's limits, from its latest `Extremes`. It keeps their rates in the ``state``."""

    def __init__(
        self, options: ChannelOptions, state: ChannelState, grid: ChannelGrid, diffusion: DiffusionAlongZ
    ) -> None:
        self._options = options
        self._state = state
        self._integrator = integrator = INTEGRATORS[options.integrator]
        self._cfl: float = options.cfl or integrator.cfl
        self.turn = self._cfl / 10
        """The radians by which a wave that matters may advance in a step."""
        self._least_diffusivity = float(diffusion.diffusivity.min())
        self._largest_k = grid.largest_k
        self._mean_height = 2 / len(grid.z)
        self._wall_speed = max(map(abs, options.wall_velocity))

        decay = diffusion.fastest_decay(along_z=options.viscous == "explicit")
        self._decay = float(decay.max())
        self._explicit_decay = float(diffusion.fastest_decay(along_z=True).max())
        self.decay_as_convection = decay * self._cfl / integrator.decay
        """For each plane, the convective rate that would limit the step as its diffusion does."""

    def note(self, extremes: Extremes) -> None:
        """Take the rates from the extremes of the fields. The walls' speed counts too."""
        state = self._state
        of_walls = self._wall_speed * self._largest_k[0]
        at_walls = math.hypot(of_walls, self.decay_as_convection[[0, -1]].max())
        state.speed = max(extremes.speed, self._wall_speed)
        state.buoyancy_rate = math.sqrt(extremes.stratification)
        state.rate = max(extremes.convective_rate, of_walls) + state.buoyancy_rate
        state.joint_rate = max(extremes.joint_rate, at_walls) + state.buoyancy_rate

    def stability_limits(self) -> dict[str, float]:
        """The largest steps that convection and viscosity allow alone. A blow-up would inflate the present rate."""
        return {
            "convective": _time(self._cfl, self._state.calm_rate),
            "viscous": _time(self._integrator.decay, self._decay),
        }

    def is_unstable(self, dt: float) -> bool:
        """Whether a step is so far past the limits that the fields are sure to go wrong soon."""
        is_too_fast = dt * self._state.rate > max(self._integrator.unstable_cfl, self._cfl)
        return is_too_fast or dt * self._decay > 1.1 * self._integrator.decay

    def longest(self, disturbances: Disturbances, force: ForceScales) -> float:
        """The step that limits 1 to 5 allow."""
        state = self._state
        kx, ky = self._largest_k
        of_jump = 1.5 * disturbances.jump * kx  # the middle of a parabola has 1.5 times its mean
        limits = [_time(self._cfl, state.joint_rate + of_jump + force.feedback)]  # 1, 2

        oscillation = state.buoyancy_rate + disturbances.overturning + force.feedback
        if self._integrator.amplifies_waves:  # 3
            limits.append(self._outweighed(state.rate - state.buoyancy_rate + of_jump, oscillation))

        rate = 2 * disturbances.rate if disturbances.are_weak else disturbances.rate  # 4
        limits.append(_time(self.turn, rate + oscillation))
        limits.append(_time(1.0, max(self._least_diffusivity * _LONGEST_WAVE**2, state.feedback_rate)))

        fx, fy, fz = force.sizes  # 5
        fx += abs(self._options.pressure_gradient) if self._options.bulk_velocity is None else 0.0
        growth_of_rate = fx * kx + fy * ky + (fz + disturbances.buoyancy) * max(kx, ky, 1 / self._mean_height)
        limits.append(math.sqrt(_time(self._cfl / 10, growth_of_rate)))
        return min(limits)

    def after(self, last_dt: float, longest: float, *, has_jumped: bool) -> float:
        """Limit 6: the step that follows ``last_dt``, which is zero after a field was set.

        The other limits know only the present, and a flow at rest may have none. A force, a wall or buoyancy can set it
        going in ways that they cannot foresee, so such a flow starts with a hundredth of its step. So does
        Adams-Bashforth, whose first step is Euler's.

        A step far over the explicit viscous limit hardly damps the shortest waves under Crank-Nicolson, so after a
        sudden start they would ring on. Steps that grow by a fifth pass each one's own time scale, and wipe it out.
        """
        explicit_limit = _time(self._integrator.decay, self._explicit_decay)
        if not last_dt:
            is_pushed = self._options.force or self._options.has_moving_wall() or self._options.buoyancy().any()
            share = 0.01 if is_pushed or self._integrator.amplifies_waves else 1.0
            return min(share * longest, explicit_limit / 2)
        return min(longest, 2 * last_dt, explicit_limit if has_jumped else max(explicit_limit, 1.2 * last_dt))

    def is_too_short_for_single(self, dt: float, steps: int, disturbances: Disturbances) -> bool:
        """Count so many steps of this size. Returns whether such steps may have lost too much of the disturbances.

        A change below a number's last digit is not added at all. If every step's is about that small, the errors do
        not cancel, and a slow decay would stand still. Each step then loses its change, or 1e-7 if that is less.
        """
        state = self._state
        rate = disturbances.rate + disturbances.overturning + state.buoyancy_rate
        change = dt * (rate + self._least_diffusivity * _LONGEST_WAVE**2)
        if not disturbances.rate or change > _FAINT:
            return False
        state.lost_change += steps * min(change, 1e-7)
        return state.lost_change > _MOST_LOST

    def _outweighed(self, convective_rate: float, oscillation: float) -> float:
        """Limit 3, with a margin of four:  ``(omega dt)^4 <= diffusivity k^2 dt``  for every wave.

        A wave that is carried along has ``k >= omega / speed``, and the fastest is the worst. One that buoyancy or the
        force swings has the same omega however long it is, and the longest is the worst.
        """
        carried_k = max(convective_rate / self._state.speed if self._state.speed else 0.0, _LONGEST_WAVE)
        inverse_dt = 0.0
        for omega, k in ((convective_rate, carried_k), (oscillation, _LONGEST_WAVE)):
            if omega > 0:
                turn = (self._least_diffusivity * k * k / omega) ** (1 / 3)  # which is omega dt
                inverse_dt += omega / max(turn, _LEAST_TURN)
        return _time(1.0, inverse_dt)


def _time(amount: float, rate: float) -> float:
    """``amount / rate``, which is infinite if the rate is zero."""
    return amount / rate if rate else math.inf
