"""The static solver for a nearly incompressible neo-Hookean solid that springs pull towards target points.

It minimises the energy by L-BFGS, preconditioned with a Gauss-Newton matrix. The energy is in units of the shear
modulus, and is infinite for an inverted tetrahedron, so no step can invert one. `Solid` calls it for each frame.
"""

import numpy as np
from jaxtyping import Float
from scipy import linalg, sparse

from endo4d.measurement.solid.options import SolidOptions
from endo4d.measurement.solid.tetrahedra import TETRAHEDRA_PER_CELL, Positions, Tetrahedra


class ElasticSolver:
    """Finds a mesh's equilibrium shape, and keeps its factorised matrix from one solve to the next."""

    def __init__(self, mesh: Tetrahedra, blend: sparse.csr_array, options: SolidOptions) -> None:
        """`blend` is the matrix that interpolates the points that have targets from the vertices."""
        count, self._mesh, self._blend, self._options = len(mesh.corners), mesh, blend, options
        self._volumes = mesh.volumes()
        self._cell_volumes = self._volumes.reshape(-1, TETRAHEDRA_PER_CELL).sum(1)
        self._corners, self._blend_transposed = mesh.corners.T.copy(), blend.T.tocsr()
        pairs = mesh.corners.repeat(4, 1).ravel(), np.tile(mesh.corners, 4).ravel()
        couplings = self._volumes[:, None, None] * (mesh.barycentric_gradients @ mesh.barycentric_gradients.mT)
        self._laplacian = sparse.csr_array((couplings.ravel(), pairs))
        """Its quadratic form is the integral of the squared deformation gradient."""
        fractions = self._volumes / self._cell_volumes.repeat(TETRAHEDRA_PER_CELL)
        self._cell_means = sparse.csr_array((fractions, np.arange(count), np.arange(0, count + 1, TETRAHEDRA_PER_CELL)))
        self._factor: np.ndarray | None = None

    def solve(self, start: Positions, targets: Positions, stiffness: Float[np.ndarray, " n"]) -> Positions:
        """Return the vertices that minimise the energy. No tetrahedron may be inverted at `start`."""
        vertices, (energy, gradient) = start, self._evaluate(start, targets, stiffness)
        for attempt in range(self._options.solver.max_factorisations):
            if attempt or self._factor is None:  # the last frame's matrix is often good enough
                self._factor = self._factorise(vertices, targets, stiffness)
            history: list[tuple[Positions, Positions]] = []
            for _ in range(self._options.solver.iterations_per_factorisation):
                step = -self._apply_inverse_hessian(gradient, history)
                is_last = np.abs(step).max() < self._options.tolerance_mm and bool(history or attempt)
                for _ in range(self._options.solver.max_step_halvings):
                    next_energy, next_gradient = self._evaluate(vertices + step, targets, stiffness)
                    if next_energy <= energy:
                        break
                    step = step / 2
                else:
                    return vertices
                if np.vdot(step, next_gradient - gradient) > 0:
                    history.append((step, next_gradient - gradient))
                vertices, energy, gradient = vertices + step, next_energy, next_gradient
                if is_last:
                    return vertices
        return vertices

    def _compute_volume_ratios(
        self, vertices: Positions
    ) -> tuple[Float[np.ndarray, "3 4 count"], Float[np.ndarray, " count"]]:
        """Return the Jacobian of each tetrahedron's volume ratio with respect to its corners, and that ratio."""
        corners = vertices.T.take(self._corners, axis=1)
        edges, jacobian = corners[:, 1:] - corners[:, :1], np.empty_like(corners)
        for axis, corner in np.ndindex(3, 3):
            one, other = edges[:, corner - 2], edges[:, corner - 1]
            jacobian[axis, corner + 1] = one[axis - 2] * other[axis - 1] - one[axis - 1] * other[axis - 2]
        jacobian[:, 0] = -jacobian[:, 1:].sum(1)
        jacobian *= 1 / (6 * self._volumes)
        return jacobian, np.einsum("it,it->t", edges[:, 0], jacobian[:, 1])

    def _compute_spring_residuals(
        self, vertices: Positions, targets: Positions
    ) -> tuple[Positions, Float[np.ndarray, " n"]]:
        """Return the residuals, and the factors by which the pseudo-Huber loss softens their springs."""
        residuals = self._blend @ vertices - targets
        return residuals, np.sqrt(
            1 + np.einsum("ni,ni->n", residuals, residuals) / self._options.solver.huber_threshold_mm**2
        )

    def _evaluate(self, vertices: Positions, targets: Positions, stiffness: np.ndarray) -> tuple[float, Positions]:
        """Return the energy and its gradient."""
        options, (jacobian, ratios) = self._options, self._compute_volume_ratios(vertices)
        if ratios.min() <= 0:
            return np.inf, vertices
        logs, swelling = np.log(ratios), self._cell_means @ ratios - 1
        residuals, softening = self._compute_spring_residuals(vertices, targets)
        forces = self._laplacian @ vertices
        energy = np.vdot(vertices, forces) / 2 + self._volumes @ (
            options.solver.tetrahedron_bulk_modulus / 2 * logs**2 - logs
        )
        energy += options.solver.bulk_modulus / 2 * (self._cell_volumes * swelling**2).sum()
        energy += options.solver.huber_threshold_mm**2 * (stiffness * (softening - 1)).sum()
        pressures = (
            options.solver.tetrahedron_bulk_modulus * logs - 1
        ) / ratios + options.solver.bulk_modulus * swelling.repeat(TETRAHEDRA_PER_CELL)
        jacobian *= self._volumes * pressures
        forces += np.column_stack([np.bincount(self._corners.ravel(), axis.ravel()) for axis in jacobian])
        return energy, forces + self._blend_transposed @ ((stiffness / softening)[:, None] * residuals)

    def _factorise(self, vertices: Positions, targets: Positions, stiffness: np.ndarray) -> np.ndarray:
        """Return the banded Cholesky factor of the Gauss-Newton matrix."""
        options, mesh, (jacobian, ratios) = self._options, self._mesh, self._compute_volume_ratios(vertices)
        columns = (3 * mesh.corners[..., None] + np.arange(3)).ravel()
        values = jacobian.T.ravel()
        volume_jacobian = sparse.csr_array(
            (values, columns, np.arange(0, len(values) + 1, 12)), (len(ratios), vertices.size)
        )
        curvatures = (
            self._volumes * (1 + options.solver.tetrahedron_bulk_modulus * (1 - np.log(ratios).clip(max=0))) / ratios**2
        )
        swelling, springs = (
            self._cell_means @ volume_jacobian,
            stiffness / self._compute_spring_residuals(vertices, targets)[1],
        )
        isotropic = (self._laplacian + self._blend_transposed @ (self._blend * springs[:, None])).tocoo()
        coupled = volume_jacobian.T @ (volume_jacobian * curvatures[:, None]) + swelling.T @ (
            swelling * options.solver.bulk_modulus * self._cell_volumes[:, None]
        )
        lower = sparse.tril(coupled + sparse.kron(isotropic, sparse.eye_array(3), "coo"), format="coo")
        band = np.zeros(((lower.row - lower.col).max() + 1, vertices.size), order="F")
        band[lower.row - lower.col, lower.col] = lower.data
        band[0] *= 1 + 1e-7  # where nothing is tracked, the springs barely constrain rigid motion
        return linalg.cholesky_banded(band, overwrite_ab=True, lower=True, check_finite=False).astype(np.float32)

    def _apply_inverse_hessian(self, gradient: Positions, history: list[tuple[Positions, Positions]]) -> Positions:
        """Return the gradient times the approximate inverse Hessian, by the L-BFGS two-loop recursion."""
        alphas = []
        for step, change in history[::-1]:
            alphas.append(np.vdot(step, gradient) / np.vdot(step, change))
            gradient = gradient - alphas[-1] * change
        direction = linalg.lapack.spbtrs(self._factor, gradient.ravel(), lower=True)[0].reshape(-1, 3).astype(float)
        for (step, change), alpha in zip(history, alphas[::-1], strict=True):
            direction += step * (alpha - np.vdot(change, direction) / np.vdot(step, change))
        return direction
