"""Signed distances between the pairs of shapes that must not touch."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import combinations

import numpy as np
import pinocchio as pin

from moh_ros.errors import MohError, UnknownNameError
from moh_ros.geometry.description import Description
from moh_ros.geometry.sections import Obstacle
from moh_ros.geometry.shapes import lever_arms, load_shapes

PROBE = 0.002  # Radians or metres either way, for a gradient.


class CollisionModel:
    """Pairs are numbered. `names` has each one's two links or obstacles, with the one that moves first.

    A pair's distance changes by at most `levers[pair] @ abs(change of the joints)`. So most distances need not be
    worked out: a bound from the last time that one was will do.
    """

    def __init__(
        self,
        description: Description,
        obstacles: Mapping[str, Obstacle],
        grippers: np.ndarray,
        ignored: Collection[tuple[str, str]],
    ) -> None:
        """Leaves out the pairs that are `ignored`, in the SRDF, joined by a joint, or moved by no joint of an arm."""
        self.description, self._model = description, description.model
        self._shapes, names = load_shapes(description, obstacles)
        for name in {name for pair in ignored for name in pair} - {*description.links, *obstacles}:
            raise MohError(f"description.ignore: {UnknownNameError('link', name, [*description.links, *obstacles])}")
        skipped = description.urdf.ignored | set(map(frozenset, ignored))
        shapes, parents = list(self._shapes.geometryObjects), self._model.parents
        levers, joints = [lever_arms(description, shape) for shape in shapes], [shape.parentJoint for shape in shapes]
        is_link = [index < len(shapes) - len(obstacles) for index in range(len(shapes))]
        self.names: list[tuple[str, str]] = []
        self.is_near_in_chain: list[bool] = []  # Whether both are parts of one arm, at most two of its joints apart.
        rows = []
        for pair in combinations(range(len(shapes)), 2):
            far, near = sorted(pair, key=lambda shape: -joints[shape])
            # A joint that carries both shapes does not change their distance.
            row = ((levers[far] + levers[near]) * (levers[far] * levers[near] == 0)) @ np.abs(description.coupling)
            is_adjacent = is_link[far] and is_link[near] and parents[joints[far]] == joints[near]
            if row[~grippers].any() and not is_adjacent and frozenset((names[far], names[near])) not in skipped:
                self._shapes.addCollisionPair(pin.CollisionPair(*pair))
                self.names.append((names[far], names[near]))
                in_chain = joints[near] in self._model.supports[joints[far]] and (is_link[near] or joints[near] > 0)
                self.is_near_in_chain.append(in_chain and int(np.count_nonzero(row[~grippers])) <= 2)
                rows.append(row)
        self.levers = np.reshape(rows, (-1, len(grippers)))  # (pairs, joints)
        self._data, self._placed = self._model.createData(), self._shapes.createData()
        self._joints = np.zeros(len(grippers))
        self._known_at, self._known = np.zeros_like(self.levers), np.full(len(rows), -1e9)

    def place(self, joints: np.ndarray) -> None:
        """Put the robot at `joints` (joints,), for `distance`."""
        self._joints = joints
        q = self.description.configuration(joints)
        pin.updateGeometryPlacements(self._model, self._data, self._shapes, self._placed, q)

    def distance(self, pair: int) -> float:
        """Metres between a pair as placed; negative by the depth of an overlap."""
        self._known[pair] = distance = pin.computeDistance(self._shapes, self._placed, pair).min_distance
        self._known_at[pair] = self._joints
        return distance

    def find_close(self, joints: np.ndarray, least: np.ndarray) -> dict[int, float]:
        """The distance of each pair that is under its `least` (pairs,) at `joints`."""
        if not (suspects := (self._lower_bounds(joints) < least).nonzero()[0].tolist()):
            return {}
        self.place(joints)
        return {pair: distance for pair in suspects if (distance := self.distance(pair)) < least[pair]}

    def room(self, joints: np.ndarray, least: np.ndarray, radius: np.ndarray, growth: np.ndarray) -> float:
        """The share of `growth` that can be added to `radius` with no pair under its `least` within it of `joints`.

        It is at most 1, and negative if that is not sure even for `radius`. All but `least` (pairs,) are (joints,).
        """
        least, gains = least + self.levers @ radius, self.levers @ growth
        close = self.find_close(joints, least + gains)
        return min([(distance - least[pair]) / gains[pair] for pair, distance in close.items()], default=1.0)

    def march(self, points: np.ndarray, least: np.ndarray) -> Iterator[tuple[int, int]]:
        """Each of `points` (points, joints) at which a pair is under its `least`, in order, and that pair.

        `least` is (pairs,) or (points, pairs). A pair skips as many points as its distance makes safe.
        """
        by_point = np.broadcast_to(least, (len(points), len(self.names)))
        least = by_point.max(axis=0)
        strides = (np.abs(points[1:] - points[:-1]) @ self.levers.T).max(axis=0, initial=1e-9)
        firsts = np.floor((self._lower_bounds(points[0]) - least) / strides) + 1
        due: dict[int, list[int]] = defaultdict(list)
        pairs = (firsts < len(points)).nonzero()[0]
        for pair, first in zip(pairs.tolist(), np.maximum(firsts[pairs], 0).astype(int).tolist(), strict=True):
            due[first].append(pair)
        stride_of, least_of = strides.tolist(), least.tolist()
        while due and (index := min(due)) < len(points):
            self.place(points[index])
            close = []
            for pair in due.pop(index):
                spare = (distance := self.distance(pair)) - least_of[pair]
                due[index + 1 + (int(spare / stride_of[pair]) if spare > 0 else 0)].append(pair)
                if spare < 0 and distance < by_point[index, pair]:
                    close.append((distance, pair))
            if close:
                yield index, min(close)[1]

    def gradient(self, pair: int, joints: np.ndarray) -> np.ndarray:
        """(joints,) of a pair's distance. By central differences, which also hold where two faces lie flat together."""
        gradient = np.zeros(len(joints))
        for joint in np.flatnonzero(self.levers[pair]):
            for step in PROBE, -PROBE:
                probe = joints.copy()
                probe[joint] += step
                self.place(probe)
                gradient[joint] += self.distance(pair) / (2 * step)
        return gradient

    def _lower_bounds(self, joints: np.ndarray) -> np.ndarray:
        return self._known - np.einsum("pj,pj->p", self.levers, np.abs(self._known_at - joints))
