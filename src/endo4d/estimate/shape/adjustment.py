"""Bundle adjustment of key frames' poses, their dense depth, the light and the focal length."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from jaxtyping import Float, Float32, Int
from scipy.linalg import cho_solve_banded, cholesky_banded

from endo4d.backends.threads import side_by_side
from endo4d.estimate.shape.links import Link
from endo4d.estimate.shape.smoothness import smoothness
from endo4d.estimate.shape.structure import FOCAL, USUAL, Structure
from endo4d.estimate.shape.terms import DEPTH, EXPOSURE, MISS, terms_of
from endo4d.estimate.tracks.texture import Plane
from endo4d.geometry.rotation import adjoint, small_motions
from endo4d.imaging.robust import median

Links = dict[tuple[int, int], Link]
"""From one key frame to another."""

_PER_KEY = 7  # a turn, a shift and the exposure
# About `USUAL`. They are a tenth of what is thought likely, since links share errors and count as if they did not.
_SPREAD = np.array([0.02, 0.05, 0.02, 0.025])
_POSE_DAMPING, _DEPTH_DAMPING = 10.0, 30.0  # they hold what nothing measures, such as the scale
_LONGEST_STEP, _DEEPEST = 0.5, 4.0  # in log depth


@dataclass(frozen=True)
class Freedom:
    poses: bool = True
    focal: bool = False


@dataclass(frozen=True, eq=False)
class Adjusted:
    structure: Structure
    links: Links
    unexplained: dict[tuple[int, int], Plane]
    """Of each link's flow, in pixels."""
    precision: Float32[np.ndarray, "key row col"]
    """Of each node's log depth, from its own links alone."""
    wobble: float
    """The standard deviation of log relief that the poses leave open. Like the next, it is far too small."""
    focal_deviation: float


@dataclass(frozen=True, eq=False)
class _Eliminated:
    """A key frame's links, without its depth."""

    unknowns: Int[np.ndarray, " unknown"]
    normal: Float[np.ndarray, "unknown unknown"]
    wanted: Float[np.ndarray, " unknown"]
    step: Float32[np.ndarray, " node"]
    """Of depth, if nothing else moved."""
    follows: Float32[np.ndarray, "node unknown"]
    precision: Float32[np.ndarray, " node"]
    unexplained: dict[tuple[int, int], Plane]


def adjusted(structure: Structure, links: Links, steps: int, freedom: Freedom) -> Adjusted:
    """By Gauss-Newton. The first key frame stays where it is."""
    found = _step(structure, links, freedom)
    return found if steps == 1 else adjusted(found.structure, links, steps - 1, freedom)


def _step(structure: Structure, links: Links, freedom: Freedom) -> Adjusted:
    count, total = len(structure), _PER_KEY * len(structure) + len(USUAL)
    parts = list(side_by_side(partial(_eliminated, structure, links), range(count)))
    middle = median(structure.logs[:, ::4, ::4])
    damping = _POSE_DAMPING * np.array([1, 1, 1, *[np.exp(-2 * middle)] * 3, 1])
    normal = np.diag(np.append(np.tile(damping, count), _SPREAD**-2.0))
    wanted = np.append(np.zeros(total - len(USUAL)), (USUAL - structure.shared) / _SPREAD**2)
    for part in parts:
        normal[np.ix_(part.unknowns, part.unknowns)] += part.normal
        wanted[part.unknowns] += part.wanted
    is_free = np.append(np.tile([freedom.poses] * 6 + [True], count), [True, True, True, freedom.focal])
    is_free[:_PER_KEY] = False
    covariance, free = np.zeros_like(normal), np.ix_(is_free, is_free)
    covariance[free] = np.linalg.inv(normal[free])
    moves = covariance @ wanted
    own, shared = moves[: -len(USUAL)].reshape(count, _PER_KEY), moves[-len(USUAL) :].clip(-0.2, 0.2)

    steps = np.array([part.step + part.follows @ moves[part.unknowns] for part in parts], np.float32)
    logs = structure.logs + steps.reshape(structure.logs.shape).clip(-_LONGEST_STEP, _LONGEST_STEP)
    moved = replace(
        structure,
        lens=structure.lens.zoomed(float(np.exp(shared[FOCAL]))),
        views=small_motions(own[:, :EXPOSURE]) @ structure.views,
        logs=logs.clip(middle - _DEEPEST, middle + _DEEPEST),
        exposures=structure.exposures + own[:, EXPOSURE],
        shared=structure.shared + shared,
    )
    wobble = np.mean(
        [(np.cov(part.follows[::3].T) * covariance[np.ix_(part.unknowns, part.unknowns)]).sum() for part in parts]
    )
    return Adjusted(
        moved,
        links,
        {pair: miss for part in parts for pair, miss in part.unexplained.items()},
        np.array([part.precision for part in parts]).reshape(logs.shape),
        max(float(wobble), 0) ** 0.5,
        float(covariance[-1, -1]) ** 0.5,
    )


def _eliminated(structure: Structure, links: Links, key: int) -> _Eliminated:
    others = [second for first, second in links if first == key]
    unknowns = (_PER_KEY * np.array([key, *others])[:, None] + np.arange(_PER_KEY)).ravel()
    unknowns = np.append(unknowns, _PER_KEY * len(structure) + np.arange(len(USUAL)))
    (bands, pull), normals = (
        smoothness(structure.logs[key] - structure.priors[key], structure.shades[key]),
        structure.normals(key),
    )
    normal, wanted = np.zeros((len(unknowns),) * 2), np.zeros(len(unknowns))
    coupling, precision, unexplained = np.zeros((len(unknowns), len(pull))), np.zeros(len(pull), np.float32), {}
    for place, other in enumerate(others, 1):
        motion, exposure = structure.motion(key, structure.views[other]), np.diff(structure.exposures[[key, other]])
        terms = terms_of(structure, key, motion, links[key, other], exposure.item(), normals)
        unexplained[key, other] = terms.unexplained
        # The link's own unknowns, by those of its two key frames and the shared ones.
        own = np.r_[:_PER_KEY, _PER_KEY * place : _PER_KEY * (place + 1), -len(USUAL) : 0]
        spread = np.hstack([-np.eye(DEPTH, _PER_KEY), np.eye(DEPTH)])
        spread[:EXPOSURE, :EXPOSURE] = -adjoint(motion)
        flat = terms.rows.reshape(len(terms.rows), -1).astype(np.float64)
        products, by_depth = flat @ flat.T, (terms.rows * terms.rows[DEPTH]).sum(1)
        normal[np.ix_(own, own)] += spread.T @ products[:DEPTH, :DEPTH] @ spread
        wanted[own] += spread.T @ products[:DEPTH, MISS]
        coupling[own] += spread.T @ by_depth[:DEPTH]
        precision += by_depth[DEPTH]
        pull += by_depth[MISS]
    bands[0] += precision + _DEPTH_DAMPING / len(pull)
    factor = cholesky_banded(bands, lower=True, check_finite=False), True
    solved = cho_solve_banded(factor, np.vstack([coupling, pull]).T, check_finite=False)
    reduced, solved = coupling @ solved, solved.astype(np.float32)
    return _Eliminated(
        unknowns,
        normal - reduced[:, :-1],
        wanted - reduced[:, -1],
        solved[:, -1],
        -solved[:, :-1],
        precision,
        unexplained,
    )
