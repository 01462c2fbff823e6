"""Options for the elastic solid under the tracked surface. Stiffnesses are in units of its shear modulus."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SolidMeshingOptions:
    """How the solid is cut into tetrahedra."""

    tetrahedron_count: int = 5000
    """The approximate size of the mesh. Twice as many are no more accurate on simulated blocks."""
    depth_cells: int = 6
    """The number of cells from the surface down."""
    depth_exponent: float = 1.6
    """A cell's depth grows as its number to this power, since motion is smoother further down."""
    surface_samples: int = 40
    """The number of surface points that drive the solid, along the image's longer side."""
    max_surface_slope: float = 6.0
    """Surface that rises by more than this many times its run is a step to another layer of tissue."""
    min_layer_samples: int = 30
    """A layer with fewer surface points is a speck of wrong depth."""
    min_facing_cosine: float = 0.4
    """A slanted layer is extruded further along the rays to keep its thickness, but only down to this cosine."""
    min_organ_visible_fraction: float = 0.1
    """A closed mesh becomes the solid if more of the visible surface than this lies on it. Otherwise it is carried."""
    organ_subcells: int = 3
    """An organ is voxelised at this many voxels along each side of a cell."""
    organ_snap_steps: int = 8
    """The outer vertices move onto the organ's surface in this many steps."""
    min_snapped_volume_fraction: float = 0.25
    """A vertex stops before any of its tetrahedra would shrink below this fraction of its volume."""


@dataclass(frozen=True)
class SolidSolverOptions:
    """The elastic energy, and its minimisation by L-BFGS."""

    bulk_modulus: float = 50.0
    """The resistance of a cell to a change of volume. It gives a Poisson's ratio of 0.49."""
    tetrahedron_bulk_modulus: float = 1.0
    """The same resistance for a single tetrahedron. With more, the mesh would lock."""
    spring_stiffness_mm: float = 10.0
    """The surface pulls on the solid with a stiffness, for each unit of area, of this over its variance."""
    min_std_mm: float = 0.25
    """This is added in quadrature to the surface's standard deviation, since cells cannot follow every wrinkle."""
    huber_threshold_mm: float = 0.5
    """A surface point with a larger residual pulls no harder, since tissue that tears or slides is not a solid."""
    noise_power_fraction: float = 0.25
    """Deformation whose power is under this fraction of the surface's variance is noise, and is left out."""
    iterations_per_factorisation: int = 12
    """The Gauss-Newton matrix is factorised anew after this many L-BFGS steps."""
    max_factorisations: int = 8
    """A frame's solve ends after this many rounds of those steps."""
    max_step_halvings: int = 24
    """The line search gives up after halving a step this many times."""
    batch_frames: int = 64
    """The surface's paths are read this many frames at a time."""


@dataclass(frozen=True)
class SolidEmbeddingOptions:
    """How points are embedded in the solid, and their error bars."""

    candidate_tetrahedra: int = 32
    """A point's tetrahedron is searched among this many with the nearest centres."""
    min_barycentric_weight: float = -0.5
    """A point outside the mesh is extrapolated only down to this weight. The rest of its offset is carried rigidly."""
    batch_points: int = 20_000
    """Points are embedded this many at a time."""
    normal_neighbours: int = 6
    """A point's depth is measured from a plane through this many of the nearest surface points."""
    detail_depth_mm: float = 2.5
    """Within about this depth, a point also follows the detail of the surface that the solid leaves out."""
    max_height_mm: float = 2.0
    """A point may lie this far in front of the surface, which is itself a little off."""
    max_depth_mm: float = 150.0
    """No organ reaches further under its surface, so a deeper point is in another unit or frame of reference."""
    deformation_std_fractions: tuple[float, float] = (0.03, 0.04)
    """The standard deviation across and along the ray, as fractions of how far the surface above has deformed.

    It stands for stiffness and supports that video does not show, and was set on simulated blocks.
    """
    noise_std_fractions: tuple[float, float] = (0.14, 0.62)
    """A second such term, as fractions of the surface's own standard deviation, much of which averages out."""
    std_depth_exponent: float = 0.25
    """Both grow with this power of 1 + depth / `SolidOptions.neighbourhood_radius_mm`: less is known further down."""


@dataclass(frozen=True)
class SolidRegistrationOptions:
    """The rigid registration of a user's meshes to the video."""

    max_residual_mm: float = 5.0
    """A registration is refused if the RMS residual at the landmarks, or the median at the surface, is larger."""
    max_residual_fraction: float = 0.2
    """The landmarks' limit as a fraction of their extent, since any few points that lie close together nearly fit."""
    max_scale_ratio: float = 1.3
    """Landmarks whose extents on the mesh and in the video differ by this factor are in different units."""
    min_breadth_mm: float = 2.0
    """The landmarks' minimum standard deviation across their longest axis. With less, the mesh could rotate on it."""
    landmark_std_mm: float = 1.0
    """The standard deviation of each coordinate of a landmark, for a click in the video and one in CT."""
    on_surface_mm: float = 3.0
    """A landmark or a point of tissue that is this near a mesh lies on it."""
    surface_weight: float = 30.0
    """The whole surface counts as this many landmarks, since the errors of its points are correlated."""
    sample_spacing_mm: float = 0.5
    """Meshes are sampled at this spacing, for nearest-point queries."""
    icp_iterations: int = 30
    """The number of point-to-plane ICP iterations."""


@dataclass(frozen=True)
class SolidOptions:
    """All options for the solid."""

    thickness_mm: float = 40.0
    """The default thickness under the surface, in millimetres. A thinner solid bends where tissue would bulge."""
    tolerance_mm: float = 0.05
    """A frame is solved when no vertex would move by more than this many millimetres."""
    neighbourhood_radius_mm: float = 10.0
    """The surface's deformation and noise above a point are averaged over about this radius."""
    meshing: SolidMeshingOptions = SolidMeshingOptions()
    solver: SolidSolverOptions = SolidSolverOptions()
    embedding: SolidEmbeddingOptions = SolidEmbeddingOptions()
    registration: SolidRegistrationOptions = SolidRegistrationOptions()


SOLID = SolidOptions()
