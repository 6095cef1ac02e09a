"""Inverse kinematics along a path of tool poses: damped least squares, within the joint limits."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pinocchio as pin
from scipy.linalg.lapack import dposv  # A third of the time of np.linalg.solve, at this size.

from moh_ros.errors import ChunkEndedError
from moh_ros.geometry.description import Description

POSITION_TOLERANCE = 0.001  # Metres by which a step may be missed.
# Radians: as a rule, near a singularity, and for an arm of under six joints, which cannot take every orientation.
ROTATION_TOLERANCE, SINGULAR_TOLERANCE, FEW_JOINTS_TOLERANCE = 0.01, 0.1, 0.2

_LEVER, _SHORT_LEVER = 0.3, 0.02  # Metres that count as much as a radian. With the second, the position comes first.
_CONVERGED, _STALLED = 2e-4, 1e-4  # Metres of error, and radians of a correction.
# Near a singularity, a step takes over `_LARGE_MOVE` of a joint, and over `_LARGE_GAIN` for each metre of the tool.
_LARGE_MOVE, _LARGE_GAIN = 0.1, 15.0
_PULL, _MAX_PULL = 10.0, 0.2  # Shares of the way to the posture: for each metre of a step, and at most.
_SINGULAR_VALUE = 0.005  # The Jacobian's least, in metres a radian.


class Solver(NamedTuple):
    weights: np.ndarray  # (6 * tools,) of the error.
    tolerances: np.ndarray  # (tools, 2) metres and radians.
    damping: float
    iterations: int

    def misses(self, error: np.ndarray) -> np.ndarray:
        """(tools,) which are further from their goals than is tolerated."""
        return (np.square(error).reshape(-1, 2, 3).sum(axis=2) > self.tolerances**2).any(axis=1)


class InverseKinematics:
    """Moves the `free` (joints,) joints so that tools follow their goals. Arms that share a joint are solved together.

    One thread at a time may call `follow`.

    Args:
        tools: each tool's frame in `description`, by the name that errors give it.
        lower, upper: (joints,) the limits.
        posture: (joints,) what spare freedom is spent on coming back to, or NaN. Without one, noise in the goals makes
            an elbow wander. It acts only while the tool moves, and not on the joints that aim the arm and roll
            the tool: the first and the last.
    """

    def __init__(
        self,
        description: Description,
        tools: Mapping[str, int],
        free: np.ndarray,
        lower: np.ndarray,
        upper: np.ndarray,
        posture: np.ndarray,
    ) -> None:
        self._description, self._names, self._frames = description, list(tools), list(tools.values())
        self._free, self._lower, self._upper = np.flatnonzero(free), lower[free], upper[free]
        self._chains = np.array([description.moved_by(frame)[free] for frame in self._frames])
        few = self._chains.sum(axis=1) < 6
        self._posture, self._pulled = np.nan_to_num(posture[free]), np.isfinite(posture[free])
        inner = [np.flatnonzero(chain)[1:-1] for chain in self._chains if chain.sum() > 6]
        self._pulled &= np.isin(np.arange(len(self._free)), [joint for joints in inner for joint in joints])

        def solver(lever: float, tolerance: float, damping: float, iterations: int) -> Solver:
            weights = np.repeat([(1, _SHORT_LEVER if each else lever) for each in few], 3)
            tolerances = np.array([(POSITION_TOLERANCE, FEW_JOINTS_TOLERANCE if each else tolerance) for each in few])
            return Solver(weights, tolerances, damping, iterations)

        self._exact = solver(_LEVER, ROTATION_TOLERANCE, 1e-8, 30)
        self._damped = solver(_SHORT_LEVER, SINGULAR_TOLERANCE, 3e-4, 4)
        self._metric, self._identity = np.repeat([(1, _LEVER)] * len(few), 3), np.eye(6 * len(few))
        self._model, self._data = description.model, description.model.createData()
        self._coupling = description.coupling[:, free]

    def follow(self, goals: np.ndarray, start: np.ndarray, path: np.ndarray) -> np.ndarray:
        """The joints (steps, joints) that put the tools at `goals` (steps, tools, 4, 4), each nearest to the last.

        The arm is at `start` (joints,), and `path` (steps, joints) says where the joints that are not free will be.
        Raises `ChunkEndedError` at the first step that is out of reach or at a singularity.
        """
        path = path.copy()
        path[:, self._free] = 0
        for step, offset in enumerate(self._description.configuration(path)):
            self._offset = offset  # Pinocchio's q, but for the free joints.
            if step == 0:
                self._move(np.clip(start[self._free], self._lower, self._upper))
            if problem := self._reach([pin.SE3(goal) for goal in goals[step]]):
                raise ChunkEndedError(f"step {step + 1} {problem}", path[:step])
            path[step, self._free] = self._joints
        return path

    def _move(self, joints: np.ndarray) -> None:
        """Sets the free joints. One pass over the model then serves the errors and the Jacobian, of two steps."""
        self._joints = joints
        pin.computeJointJacobians(self._model, self._data, self._coupling.dot(joints) + self._offset)
        self._poses = [pin.updateFramePlacement(self._model, self._data, frame) for frame in self._frames]

    def _reach(self, goals: list[pin.SE3]) -> str:
        """Moves to `goals`. Returns why that cannot be done, or else an empty string."""
        start, asked = self._joints, self._error(goals)
        if (error := self._solve(self._exact, goals, asked)) is None:
            most = max(map(abs, (self._joints - start).tolist()))
            if most < _LARGE_MOVE or most < _LARGE_GAIN * np.linalg.norm(asked * self._metric):
                return ""
        problem = "" if error is None else f"is out of reach: {self._describe(self._exact, error)}"
        self._move(start)
        if error is not None and not self._is_singular(self._exact.misses(error).argmax()):
            return problem
        error = self._solve(self._damped, goals, asked)  # It passes by, if that costs only a little orientation.
        return "" if error is None else f"is at a singularity: {self._describe(self._damped, error)}"

    def _solve(self, solver: Solver, goals: list[pin.SE3], error: np.ndarray) -> np.ndarray | None:
        """Moves to remove `error`. Returns what is left of it; None if that is tolerated."""
        weighted = error * solver.weights
        pull = min(_PULL * weighted.dot(weighted) ** 0.5, _MAX_PULL) if solver is self._exact else 0.0
        for iteration in range(solver.iterations):
            before = self._joints
            self._move(self._corrected(solver, weighted, 0.0 if iteration else pull))
            weighted = (error := self._error(goals)) * solver.weights
            if weighted.dot(weighted) < _CONVERGED**2:
                return None
            if (correction := self._joints - before).dot(correction) < _STALLED**2:
                break
        return error if solver.misses(error).any() else None

    def _error(self, goals: list[pin.SE3]) -> np.ndarray:
        """(6 * tools,) each tool's way to its goal in its own axes: a translation, then the shorter rotation."""
        return _stack([pin.log6(pose.actInv(goal)).vector for pose, goal in zip(self._poses, goals, strict=True)])

    def _jacobian(self) -> np.ndarray:
        rows = [pin.getFrameJacobian(self._model, self._data, frame, pin.LOCAL) for frame in self._frames]
        return _stack(rows).dot(self._coupling)

    def _corrected(self, solver: Solver, weighted: np.ndarray, pull: float) -> np.ndarray:
        """The nearest joints that remove the error, to first order. Others make up for one that is at a limit."""
        jacobian, now = self._jacobian() * solver.weights[:, None], self._joints
        damping = (weighted.dot(weighted) / 2 + solver.damping) * self._identity  # A far goal takes short moves.
        preferred = now
        if pull:
            preferred = now + (bias := (self._posture - now) * (pull * self._pulled))
            weighted = weighted - jacobian.dot(bias)
        while True:
            wanted = preferred + dposv(jacobian.dot(jacobian.T) + damping, weighted)[1].dot(jacobian)
            allowed = np.minimum(np.maximum(wanted, self._lower), self._upper)
            if allowed.tolist() == wanted.tolist():
                return allowed
            if not (blocked := (allowed != wanted) & (allowed == now) & jacobian.any(axis=0)).any():
                return allowed
            jacobian[:, blocked] = 0

    def _is_singular(self, tool: np.intp) -> bool:
        jacobian = (self._jacobian() * self._metric[:, None])[6 * tool : 6 * tool + 6, self._chains[tool]]
        return np.linalg.svd(jacobian, compute_uv=False)[-1] < _SINGULAR_VALUE

    def _describe(self, solver: Solver, error: np.ndarray) -> str:
        tool = solver.misses(error).argmax()
        at_limit = self._free[self._chains[tool] & ((self._joints == self._lower) | (self._joints == self._upper))]
        limits = ", ".join(self._description.joint_names[joint] for joint in at_limit)
        distance, angle = np.linalg.norm(error.reshape(-1, 2, 3)[tool], axis=1)
        missed = f"{self._names[tool]} would miss it by {distance * 1e3:.1f} mm and {angle:.2f} rad"
        return f"{missed}, with {limits} at the limit" if limits else missed


def _stack(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
