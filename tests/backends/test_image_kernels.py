"""The small kernels of `imaging/` and their like, each beside a plain PyTorch twin. None has a gradient."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.transform import Rotation
from torch.nn import functional

from endo4d.backends.cpu.binning import bin_splats
from endo4d.backends.cpu.deform import blend_keys
from endo4d.backends.cpu.matching import take_out_nans
from endo4d.backends.gaussians import MEAN, NEAR
from endo4d.backends.rows import project_centres
from endo4d.estimate.tracks.options import TRACKING
from endo4d.estimate.tracks.track_graph import TrackGraph
from endo4d.geometry.camera import Camera
from endo4d.imaging.banded import solve_banded
from endo4d.imaging.blurring import gaussian_blur, weighted_blur
from endo4d.imaging.gaps import interpolate_gaps
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.points import is_on_mask, rescale_pixels, sample_bilinear, sample_nearest, splat_points
from endo4d.runs.series import _from_wavelets, _to_wavelets

SIDES, RANDOM = st.integers(1, 21), st.integers(0, 999).map(np.random.default_rng)
FLOATS = st.sampled_from([np.float32, np.float64])


def scatter_points(random, width, height, kind):
    """Points in and around an image, by columns, and then some that are not finite."""
    pixels = random.uniform(-2, (width + 1, height + 1), (60, 2))
    return np.asfortranarray(np.vstack([pixels, [[np.nan, 0], [0, np.inf], [-1e30, 0]]]), kind)


@given(SIDES, SIDES, FLOATS, RANDOM)
def test_points_read_an_image_as_grid_sample_does(height, width, kind, random):
    image, pixels = random.random((height, width, 3), np.float32), scatter_points(random, width, height, kind)
    grid = (2 * torch.tensor(pixels).double().nan_to_num(-9).clamp(-9, 99) + 1) / torch.tensor([width, height]) - 1

    def read(mode, padding):
        planes = torch.tensor(image).double().permute(2, 0, 1)[None]
        return functional.grid_sample(planes, grid[None, None], mode, padding, False)[0, :, 0].T.numpy()

    # OpenCV 4 rounds a position to a 32nd of a pixel.
    np.testing.assert_allclose(sample_bilinear(image, pixels), read("bilinear", "border"), atol=1 / 32)
    np.testing.assert_array_equal(sample_nearest(image, pixels), read("nearest", "border"))
    np.testing.assert_array_equal(is_on_mask(image[..., 0] > 0.5, pixels), read("nearest", "zeros")[:, 0] > 0.5)


@pytest.mark.parametrize("count", [0, 1, 32_000, 70_001])
def test_any_number_of_points_is_read(count):
    columns = np.arange(count) % 5
    found = sample_nearest(np.float32([[0, 1, 2, 3, 4]]), np.column_stack([columns, 0 * columns]))
    np.testing.assert_array_equal(found, columns)


@given(SIDES, SIDES, FLOATS, RANDOM)
def test_splatted_points_add_up_as_index_put_does(height, width, kind, random):
    pixels = scatter_points(random, width, height, kind)
    values, weights = random.random((len(pixels), 2)), random.uniform(-0.3, 1, len(pixels))
    x, y = torch.tensor(pixels).round().T
    kept = ((x >= 0) & (x < width) & (y >= 0) & (y < height)).numpy() & (weights > 0)
    terms = torch.tensor(np.column_stack([values * weights[:, None], weights])[kept])
    sums = terms.new_zeros(height, width, 3).index_put_((y[kept].long(), x[kept].long()), terms, accumulate=True)
    np.testing.assert_allclose(np.dstack(splat_points(values, weights, pixels, (width, height))), sums, atol=1e-5)


@given(SIDES, SIDES, FLOATS)
def test_rescaled_pixels_keep_the_corners_of_the_image(height, width, kind):
    corners = np.array([[[0, 0], [width, height]]], kind) - 0.5
    np.testing.assert_allclose(
        rescale_pixels(corners, (width, height), (7, 4)), [[[-0.5, -0.5], [6.5, 3.5]]], atol=1e-6
    )


def pull_and_push(weighted, weight):
    if weight.numel() == 1:
        return weighted / weight.clamp(min=1e-12)
    taps, downs, ups = torch.tensor([1.0, 4, 6, 4, 1]).double() / 16, [], []
    for side in weight.shape:
        half = (side + 1) // 2
        downs.append(
            functional.conv1d(
                torch.tensor(np.pad(np.eye(side), [(0, 0), (2, 2)], "reflect"))[:, None], taps[None, None], stride=2
            )[:, 0].T
        )
        padded = np.pad(np.pad(np.eye(half), [(0, 0), (1, 0)], "reflect"), [(0, 0), (0, 1)], "edge")
        ups.append(
            functional.conv_transpose1d(torch.tensor(padded)[:, None], 2 * taps[None, None], stride=2)[
                :, 0, 4 : 4 + side
            ].T
        )
    coarse_weight = downs[0] @ weight @ downs[1].T
    boost = (1 / coarse_weight.clamp(min=1e-12)).clamp(max=2)
    coarse = pull_and_push(downs[0] @ weighted @ downs[1].T * boost, coarse_weight * boost)
    return weighted + ups[0] @ coarse @ ups[1].T * (1 - weight)


@given(SIDES, SIDES, st.floats(0, 1), RANDOM)
def test_inpainting_is_pull_and_push(height, width, fraction, random):
    image, known = random.random((height, width, 2), np.float32), random.random((height, width)) < fraction
    weight = torch.tensor(known).double()
    expected = pull_and_push(torch.tensor(image).permute(2, 0, 1) * weight, weight).permute(1, 2, 0)
    image[~known] = np.nan
    np.testing.assert_allclose(inpaint_smoothly(image, known), expected, atol=1e-5)


@given(SIDES, SIDES, st.integers(1, 5), RANDOM)
def test_a_weighted_blur_is_a_ratio_of_blurs(height, width, channels, random):
    values = torch.tensor(random.random((height, width, channels), np.float32))
    weight = torch.tensor(random.random((height, width, 1), np.float32)) ** 8
    near, wide = (
        torch.tensor(gaussian_blur(torch.cat([values * weight, weight], 2).numpy(), sigma)) for sigma in (1, 6)
    )
    expected = (near[..., :-1] + 0.02 * wide[..., :-1] / (wide[..., -1:] + 1e-3)) / (near[..., -1:] + 0.02)
    np.testing.assert_allclose(weighted_blur(values.numpy(), weight[..., 0].numpy(), 1), expected, atol=1e-5)


@given(SIDES, st.floats(0, 1), RANDOM)
def test_gaps_are_filled_as_interp_does(count, fraction, random):
    values = random.random((count, 6, 2), np.float32)
    known, wanted = random.random((count, 6)) < fraction, random.random((count, 6)) < 0.7
    expected, times = values.copy(), np.arange(count)
    for i in np.flatnonzero(known.any(0)):
        for channel in 0, 1:
            line = np.interp(times, times[known[:, i]], values[known[:, i], i, channel])
            expected[wanted[:, i], i, channel] = line[wanted[:, i]]
    interpolate_gaps(values, known, wanted)
    np.testing.assert_allclose(values, expected, atol=1e-6)


@given(SIDES, SIDES, RANDOM)
def test_a_banded_system_is_solved_as_a_dense_one(count, width, random):
    upper = np.triu(np.tril(random.normal(size=(count, count)) * (random.random((count, count)) < 0.5), width - 1), 1)
    matrix = upper + upper.T + np.diag(np.abs(upper + upper.T).sum(1) + 0.1)
    bands = np.stack([np.pad(matrix.diagonal(band), (0, min(band, count))) for band in range(width)], 1)
    sums = random.normal(size=(count, 3))
    expected = torch.linalg.solve(torch.tensor(matrix), torch.tensor(sums))
    np.testing.assert_allclose(solve_banded(bands, sums), expected, atol=1e-9)


@given(SIDES, RANDOM)
def test_a_graph_fills_each_wanted_track_with_the_mean_of_its_neighbours(count, random):
    links, graph = random.random((count, count)) < 0.1, TrackGraph.__new__(TrackGraph)
    graph._links = sparse.csr_array(links := (links | links.T).astype(float))
    known, wanted = random.integers(0, 3, count) == np.array([[0], [1]])
    values, pull = random.random((count, 3), np.float32), TRACKING.graph.regularisation
    system = np.diag(links[wanted][:, known | wanted].sum(1) + pull) - links[wanted][:, wanted]
    expected, sums = values.copy(), links[wanted][:, known] @ values[known] + pull * values[wanted].astype(float)
    expected[wanted] = torch.linalg.solve(torch.tensor(system), torch.tensor(sums))
    np.testing.assert_allclose(graph.inpaint(values, known, wanted), expected, atol=1e-6)


def to_haar(values):
    if (count := values.shape[1]) == 1:
        return values
    one, other, odd = values[:, : count - 1 : 2], values[:, 1::2], values[:, count & ~1 :]
    return torch.cat([to_haar(torch.cat([(one + other) / 2**0.5, odd], 1)), (one - other) / 2**0.5], 1)


@given(st.integers(1, 70), RANDOM)
def test_wavelets_are_haar_s_and_come_back(count, random):
    values = random.random((2, count), np.float32)
    _to_wavelets(coded := values.copy())
    np.testing.assert_allclose(coded, to_haar(torch.tensor(values)), atol=1e-5)
    _from_wavelets(coded)
    np.testing.assert_allclose(coded, values, atol=1e-5)


@given(FLOATS, RANDOM)
def test_points_and_centres_project_as_the_matrix_says(kind, random):
    pose = np.eye(4)
    pose[:3] = np.column_stack([Rotation.from_rotvec(random.normal(size=3)).as_matrix(), random.normal(size=3)])
    camera, rows = Camera(64, 48, 50, 60, 30, 20, pose), torch.tensor(random.normal(size=(40, 16))).float()
    local = (rows[:, MEAN].double() - torch.tensor(pose[:3, 3])) @ torch.tensor(pose[:3, :3])
    expected, depth = (local[:, :2] / local[:, 2:]).numpy() * (50, 60) + (30, 20), local[:, 2].numpy()
    found = camera.project(rows[:, MEAN].numpy().astype(kind).reshape(4, 10, 3))
    np.testing.assert_allclose(found[0], expected.reshape(4, 10, 2), rtol=1e-6)
    np.testing.assert_allclose(found[1], depth.reshape(4, 10), atol=1e-12)
    centres = project_centres(rows, camera)
    np.testing.assert_array_equal(np.isnan(centres).all(1), depth <= NEAR)
    np.testing.assert_allclose(centres[depth > 0.3], expected[depth > 0.3], atol=5e-3)


@given(SIDES, st.sampled_from([(3, MEAN.start), (16, 0)]), RANDOM)
def test_keys_blend_as_tensordot_does(nodes, layout, random):
    (columns, first), weights = layout, np.float32([0, 0.3, -0.1, 0, 0.8])
    changes, expected = random.random((5, nodes, columns), np.float32), torch.zeros(nodes, 16)
    expected[:, first : first + columns] = torch.tensordot(torch.tensor(weights), torch.tensor(changes), 1)
    np.testing.assert_allclose(blend_keys(changes, weights, first), expected, atol=1e-6)


@given(st.integers(0, 200), st.sampled_from([0, 1e-4, 1, 9]), RANDOM)
def test_each_tile_lists_its_splats_as_a_stable_sort_does(count, spread, random):
    corners = random.integers(0, [[4], [4], [3], [3]], (4, count))
    boxes = np.vstack([corners, np.exp(spread * random.integers(-9, 9, count) / 3)]).astype(np.float32)
    bins = bin_splats(boxes, 96, 64, for_backward=True)
    order = torch.tensor(boxes[4]).argsort(stable=True).numpy()
    for tile, (y, x) in enumerate(np.ndindex(2, 3)):
        touches = (corners[0] <= x) & (x < corners[1]) & (corners[2] <= y) & (y < corners[3])
        np.testing.assert_array_equal(bins.members[bins.starts[tile] : bins.starts[tile + 1]], order[touches[order]])
    np.testing.assert_array_equal(np.sort(bins.pairs), np.arange(bins.first_pair[-1]))
    np.testing.assert_array_equal(bins.first_pair.searchsorted(bins.pairs, "right") - 1, bins.members)


def test_nans_are_taken_out_as_nan_to_num_does():
    before = torch.tensor([[1, torch.nan, -2], [torch.nan, 0, 3]])
    np.testing.assert_array_equal(take_out_nans(plane := before.numpy().copy()), ~before.isnan())
    np.testing.assert_array_equal(plane, before.nan_to_num())


@pytest.mark.parametrize(
    "call",
    [
        lambda plane: sample_bilinear(plane, plane),
        lambda plane: splat_points(plane, plane[0], plane[:, :2], (4, 4)),
        lambda plane: inpaint_smoothly(plane, plane.T > 0),
        lambda plane: weighted_blur(plane, plane.T, 1),
        lambda plane: interpolate_gaps(plane[..., None], plane > 0, plane.T > 0),
        lambda plane: solve_banded(plane, plane.T),
        lambda plane: blend_keys(plane[None], plane[0], 0),
        lambda plane: Camera(4, 4, 1, 1, 0, 0).project(plane.T[:3, :2]),
    ],
)
def test_shapes_that_do_not_fit_never_reach_a_kernel(call):
    with pytest.raises(ValueError, match=r"fit|expected|reshape"):
        call(np.zeros((3, 4), np.float32))
