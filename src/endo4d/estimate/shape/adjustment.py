"""Dense bundle adjustment of the keyframes' poses, exposures and depth maps, the light and the focal length.

Each Gauss-Newton step eliminates depth by the Schur complement, solves for the other unknowns, and substitutes back.
The measurements are links: dense matches between two keyframes, at the nodes (samples) of the first one's depth map.
`reconstruction.py` calls it between rounds of matching.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from jaxtyping import Float, Float32, Int
from scipy.linalg import cho_solve_banded, cholesky_banded

from endo4d.backends.threads import map_in_parallel
from endo4d.estimate.shape.links import Link
from endo4d.estimate.shape.options import SHAPE
from endo4d.estimate.shape.smoothness import build_smoothness_system
from endo4d.estimate.shape.structure import FOCAL, SHARED_PRIOR_MEAN, Structure
from endo4d.estimate.shape.terms import DEPTH, EXPOSURE, RESIDUAL, linearise_link
from endo4d.geometry.rotation import compute_adjoint, twists_to_matrices
from endo4d.imaging.robust import median
from endo4d.imaging.sampling import Plane

Links = dict[tuple[int, int], Link]
"""Links by the indices of the keyframes that they lead from and to."""

_SHARED_PRIOR_STD = np.array(SHAPE.adjustment.shared_prior_std)
_UNKNOWNS_PER_KEYFRAME = 7  # rotation, translation and exposure


@dataclass(frozen=True)
class FreeParameters:
    """Which optional unknowns the adjustment may change. Depth, exposure and the light are always free."""

    poses: bool = True
    focal: bool = False


@dataclass(frozen=True, eq=False)
class AdjustmentResult:
    """The adjusted scene, with its links, residuals and uncertainties."""

    structure: Structure
    links: Links
    unexplained: dict[tuple[int, int], Plane]
    """For each link, the local RMS of the flow that the rigid scene does not explain, in pixels."""
    precision: Float32[np.ndarray, "key row col"]
    """The inverse variance of each node's log depth, from its keyframe's links alone."""
    relief_std: float
    """The standard deviation of log depth about its mean that the poses' uncertainty causes. It is far too small."""
    focal_std: float
    """The standard deviation of the log focal length. It too is far too small, since links share errors."""


@dataclass(frozen=True, eq=False)
class _ReducedSystem:
    """The normal equations of one keyframe's links, with its depth eliminated by the Schur complement."""

    unknowns: Int[np.ndarray, " unknown"]
    """The indices, in the whole system, of the unknowns that these equations involve."""
    normal: Float[np.ndarray, "unknown unknown"]
    rhs: Float[np.ndarray, " unknown"]
    step: Float32[np.ndarray, " node"]
    """The step of log depth if no other unknown changed."""
    depth_response: Float32[np.ndarray, "node unknown"]
    """The derivative of that step by each of the other unknowns."""
    precision: Float32[np.ndarray, " node"]
    unexplained: dict[tuple[int, int], Plane]


def bundle_adjust(
    structure: Structure, links: Links, iterations: int, free_parameters: FreeParameters
) -> AdjustmentResult:
    """Run this many Gauss-Newton iterations. The first keyframe's pose and exposure stay fixed."""
    result = _take_gauss_newton_step(structure, links, free_parameters)
    return result if iterations == 1 else bundle_adjust(result.structure, links, iterations - 1, free_parameters)


def _take_gauss_newton_step(structure: Structure, links: Links, free_parameters: FreeParameters) -> AdjustmentResult:
    options = SHAPE.adjustment
    count, total = len(structure), _UNKNOWNS_PER_KEYFRAME * len(structure) + len(SHARED_PRIOR_MEAN)
    parts = list(map_in_parallel(partial(_eliminate_depth, structure, links), range(count)))
    median_log_depth = median(structure.log_depths[:, ::4, ::4])
    damping = options.pose_damping * np.array([1, 1, 1, *[np.exp(-2 * median_log_depth)] * 3, 1])
    normal = np.diag(np.append(np.tile(damping, count), _SHARED_PRIOR_STD**-2.0))
    rhs = np.append(
        np.zeros(total - len(SHARED_PRIOR_MEAN)), (SHARED_PRIOR_MEAN - structure.shared) / _SHARED_PRIOR_STD**2
    )
    for part in parts:
        normal[np.ix_(part.unknowns, part.unknowns)] += part.normal
        rhs[part.unknowns] += part.rhs
    is_free = np.append(np.tile([free_parameters.poses] * 6 + [True], count), [True, True, True, free_parameters.focal])
    is_free[:_UNKNOWNS_PER_KEYFRAME] = False
    covariance, free = np.zeros_like(normal), np.ix_(is_free, is_free)
    covariance[free] = np.linalg.inv(normal[free])
    update = covariance @ rhs
    per_keyframe, shared = (
        update[: -len(SHARED_PRIOR_MEAN)].reshape(count, _UNKNOWNS_PER_KEYFRAME),
        update[-len(SHARED_PRIOR_MEAN) :].clip(-0.2, 0.2),
    )

    depth_steps = np.array([part.step + part.depth_response @ update[part.unknowns] for part in parts], np.float32)
    log_depths = structure.log_depths + depth_steps.reshape(structure.log_depths.shape).clip(
        -options.max_log_depth_step, options.max_log_depth_step
    )
    moved = replace(
        structure,
        lens=structure.lens.zoomed(float(np.exp(shared[FOCAL]))),
        views=twists_to_matrices(per_keyframe[:, :EXPOSURE]) @ structure.views,
        log_depths=log_depths.clip(
            median_log_depth - options.max_log_depth_range, median_log_depth + options.max_log_depth_range
        ),
        exposures=structure.exposures + per_keyframe[:, EXPOSURE],
        shared=structure.shared + shared,
    )
    relief_variance = np.mean(
        [
            (np.cov(part.depth_response[::3].T) * covariance[np.ix_(part.unknowns, part.unknowns)]).sum()
            for part in parts
        ]
    )
    return AdjustmentResult(
        moved,
        links,
        {pair: residual for part in parts for pair, residual in part.unexplained.items()},
        np.array([part.precision for part in parts]).reshape(log_depths.shape),
        max(float(relief_variance), 0) ** 0.5,
        float(covariance[-1, -1]) ** 0.5,
    )


def _eliminate_depth(structure: Structure, links: Links, keyframe: int) -> _ReducedSystem:
    """Build the normal equations of the links from one keyframe, and eliminate its depth by a banded Cholesky solve."""
    others = [second for first, second in links if first == keyframe]
    unknowns = (
        _UNKNOWNS_PER_KEYFRAME * np.array([keyframe, *others])[:, None] + np.arange(_UNKNOWNS_PER_KEYFRAME)
    ).ravel()
    unknowns = np.append(unknowns, _UNKNOWNS_PER_KEYFRAME * len(structure) + np.arange(len(SHARED_PRIOR_MEAN)))
    (bands, depth_rhs), normals = (
        build_smoothness_system(
            structure.log_depths[keyframe] - structure.priors[keyframe], structure.log_brightness[keyframe]
        ),
        structure.compute_normals(keyframe),
    )
    normal, rhs = np.zeros((len(unknowns),) * 2), np.zeros(len(unknowns))
    coupling, precision, unexplained = (
        np.zeros((len(unknowns), len(depth_rhs))),
        np.zeros(len(depth_rhs), np.float32),
        {},
    )
    for slot, other in enumerate(others, 1):
        motion, exposure = (
            structure.compute_relative_pose(keyframe, structure.views[other]),
            np.diff(structure.exposures[[keyframe, other]]),
        )
        terms = linearise_link(structure, keyframe, motion, links[keyframe, other], exposure.item(), normals)
        unexplained[keyframe, other] = terms.unexplained
        # The chain rule from the link's relative pose and exposure to the unknowns of its two keyframes.
        own = np.r_[
            :_UNKNOWNS_PER_KEYFRAME,
            _UNKNOWNS_PER_KEYFRAME * slot : _UNKNOWNS_PER_KEYFRAME * (slot + 1),
            -len(SHARED_PRIOR_MEAN) : 0,
        ]
        chain = np.hstack([-np.eye(DEPTH, _UNKNOWNS_PER_KEYFRAME), np.eye(DEPTH)])
        chain[:EXPOSURE, :EXPOSURE] = -compute_adjoint(motion)
        flat = terms.rows.reshape(len(terms.rows), -1).astype(np.float64)
        products, by_depth = flat @ flat.T, (terms.rows * terms.rows[DEPTH]).sum(1)
        normal[np.ix_(own, own)] += chain.T @ products[:DEPTH, :DEPTH] @ chain
        rhs[own] += chain.T @ products[:DEPTH, RESIDUAL]
        coupling[own] += chain.T @ by_depth[:DEPTH]
        precision += by_depth[DEPTH]
        depth_rhs += by_depth[RESIDUAL]
    bands[0] += precision + SHAPE.adjustment.depth_damping / len(depth_rhs)
    factor = cholesky_banded(bands, lower=True, check_finite=False), True
    solved = cho_solve_banded(factor, np.vstack([coupling, depth_rhs]).T, check_finite=False)
    schur_term, solved = coupling @ solved, solved.astype(np.float32)
    return _ReducedSystem(
        unknowns,
        normal - schur_term[:, :-1],
        rhs - schur_term[:, -1],
        solved[:, -1],
        -solved[:, :-1],
        precision,
        unexplained,
    )
