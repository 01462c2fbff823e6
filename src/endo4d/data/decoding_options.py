"""The thresholds used in opening and decoding a source. The flags that users set are in `data/options.py`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SourceLensOptions:
    """What is assumed of a lens, and which calibrations are plausible."""

    assumed_field_of_view_deg: float = 70.0
    """The field of view across the longer side, for a source without a calibration."""
    max_field_of_view_deg: float = 170.0
    """A focal length that implies a wider view is refused, since it is probably normalised or in mm."""
    max_normalised_focal: float = 10
    """Intrinsics count as normalised if the focal length is below this, and the principal point within 0 to 1."""
    min_baseline_mm: float = 0.2
    """No endoscope has a shorter stereo baseline, so one that is shorter must be in another unit."""
    max_baseline_mm: float = 200
    """No endoscope has a longer stereo baseline, so one that is longer must be in another unit."""
    undistortion_iterations: int = 6
    """The number of Newton steps that invert the distortion model."""


@dataclass(frozen=True)
class FramingOptions:
    """How the intrinsics of the undistorted pinhole camera are chosen."""

    side_px: int = 160
    """The picture's outline is found in images reduced to this longer side."""
    min_lit_fraction: float = 0.2
    """If less of the frame is lit, the lamp was off, and the whole frame is kept."""
    min_zoom: float = 2 / 3
    """The pinhole's smallest focal length, relative to the lens's. No pinhole can hold all of a fisheye's view."""


@dataclass(frozen=True)
class StoredMapOptions:
    """How a source's own depth maps and masks are validated."""

    max_stored_depth: float = 1e9
    """A larger value, in the file's own unit, is read as unknown."""
    depth_outlier_ratio: float = 30
    """Depth this many times nearer or farther than the frame's median is taken for an error."""
    min_known_depth_pixels: int = 100
    """Depth maps are ignored unless a training frame knows this many tissue pixels; fewer cannot set a scale."""
    min_known_depth_fraction: float = 0.05
    """In tiny frames, this fraction of the tissue pixels is enough instead."""
    min_soft_mask_levels: int = 16
    """A mask with this many values between black and its brightest has soft edges; one with fewer holds labels."""


@dataclass(frozen=True)
class TimestampOptions:
    """How timestamps are compared."""

    tolerance_frames: float = 0.1
    """Times that differ by less than this fraction of a frame period count as equal, since they may be rounded."""
    min_phase_coherence: float = 0.5
    """Two eyes have a constant lag if the mean resultant length of their phase differences exceeds this."""
    dicom_rate_tolerance_fraction: float = 0.02
    """A video in a DICOM file keeps its own timestamps if its frame rate is this close to the header's."""


@dataclass(frozen=True)
class VideoPairingOptions:
    """How the frames of a left and a right video are paired."""

    max_interpolated_gap_frames: float = 2.5
    """Right frames that are more than this many left frames apart differ too much to interpolate between."""
    probe_frames: int = 48
    """The number of frames that are compared to choose between two alignments: about two heartbeats."""
    probe_side_px: int = 64
    """Compared frames are reduced to this side, which averages away the noise that the eyes do not share."""
    min_correlation_gain: float = 0.1
    """The images overrule the timestamps only if that raises the correlation of the eyes' motion by this much."""


@dataclass(frozen=True)
class VideoDecodingOptions:
    """How videos are indexed and decoded."""

    max_seek_attempts: int = 3
    """The number of keyframes to try seeking to, before decoding from the start."""
    keyframes_to_refresh: int = 2
    """Damage lasts for this many keyframes: gradual intra refresh starts at one, and covers the picture by the next."""
    truncation_tail_packets: int = 2
    """A corrupt packet among this many last ones marks where the file was cut, not damage within the file."""
    field_probe_frames: int = 4
    """The number of frames that are decoded to tell whether H.264 packets hold whole frames or single fields."""
    hdr_knee_fraction: float = 0.75
    """HDR light above this fraction of white is compressed, so that highlights keep some detail."""


@dataclass(frozen=True)
class InterlacingOptions:
    """How interlaced video and row-interleaved stereo are detected."""

    min_combing_ratio: float = 1.15
    """An image is combed if adjacent rows differ this many times as much as rows two apart, instead of less."""
    probe_frames: int = 8
    """The number of training frames that are tested for row-interleaved stereo."""
    min_probe_frames: int = 4
    """A source with fewer training frames is not tested."""
    probe_width_px: int = 320
    """The two fields are compared at this width."""
    min_disparity_px: float = 1.5
    """Two eyes have more horizontal flow between them than this, at `probe_width_px`."""


@dataclass(frozen=True)
class StereoStackingOptions:
    """How side-by-side and top-bottom stereo are detected, by matching patches between the image's halves."""

    size_px: tuple[int, int] = (192, 160)
    """The width and height to which each half is resized."""
    patch_side_px: int = 32
    """The side of the matched patches, at that size."""
    search_radius_x_px: int = 56
    """How far a patch is searched for horizontally."""
    search_radius_y_px: int = 8
    """How far a patch is searched for vertically."""
    min_correlation: float = 0.68
    """The halves are eyes above this median ZNCC. Eyes score 0.8 or more, and the halves of one view about 0.5."""


@dataclass(frozen=True)
class GivenPoseOptions:
    """How a source's own poses are validated."""

    rigid_tolerance: float = 0.02
    """How far singular values or a quaternion's norm may be from 1. It admits rotations rounded to two decimals."""


@dataclass(frozen=True)
class PoseFlowOptions:
    """How optical flow is sampled, to test a source's own poses against it."""

    size_px: tuple[int, int] = (320, 256)
    """The width and height at which flow is computed."""
    stride_px: int = 4
    """The spacing of the matched points, at that size."""
    gaps_frames: tuple[int, ...] = (1, 4, 16, 64)
    """How many training frames apart the two of a pair are: near pairs suit fast motion, and far ones slow."""
    pairs_per_gap: int = 3
    """The number of frame pairs for each of those gaps."""
    max_round_trip_px: float = 2
    """The limit of the forward-backward check."""
    min_matches: int = 100
    """A frame pair with fewer matches is dropped."""


@dataclass(frozen=True)
class PoseLagOptions:
    """How the time offset between a source's poses and its images is searched for."""

    min_clip_frames: int = 6
    """Shorter clips are not searched."""
    max_lag_frames: int = 12
    """The search covers this many frames in either direction."""
    step_frames: float = 0.125
    """The step of the fine search around the best whole lag."""
    min_lag_frames: float = 0.375
    """A smaller lag is reported as none."""
    points_per_pair: int = 200
    """Each frame pair's matches are subsampled to this many."""
    max_error_ratio: float = 0.65
    """A lag must reduce the flow error to less than this multiple of the error without a lag."""
    min_gain_px: float = 0.1
    """A lag must also reduce the flow error by more than this."""
    max_unexplained_fraction: float = 0.4
    """The error that remains may be at most this fraction of the image motion."""
    flow_noise_px: float = 0.05
    """The floor that is added to each error before averaging, since flow is no more accurate."""


@dataclass(frozen=True)
class LiveSourceOptions:
    """How files, streams and capture devices are opened for live tracking."""

    setup_frames: int = 50
    """The number of a file's first frames that its camera is checked on. The first result waits for them."""
    open_timeout_s: float = 10.0
    """How long opening a network stream may take."""
    silence_timeout_s: float = 5.0
    """The signal counts as lost after this long without a frame."""


@dataclass(frozen=True)
class MeshReadingOptions:
    """Which organ meshes are accepted, and how densely they are sampled."""

    min_extent_mm: float = 1.0
    """A smaller mesh is taken to be in another unit than millimetres."""
    max_extent_mm: float = 1000.0
    """A larger mesh is taken to be in another unit than millimetres."""
    max_surface_samples: int = 400_000
    """The most points that are sampled on a mesh's surface."""


@dataclass(frozen=True)
class DecodingOptions:
    """The thresholds of the modules directly in `data/`, by topic."""

    lens: SourceLensOptions = SourceLensOptions()
    framing: FramingOptions = FramingOptions()
    maps: StoredMapOptions = StoredMapOptions()
    timestamps: TimestampOptions = TimestampOptions()
    video: VideoDecodingOptions = VideoDecodingOptions()
    video_pairing: VideoPairingOptions = VideoPairingOptions()
    interlacing: InterlacingOptions = InterlacingOptions()
    stacking: StereoStackingOptions = StereoStackingOptions()
    poses: GivenPoseOptions = GivenPoseOptions()
    pose_flow: PoseFlowOptions = PoseFlowOptions()
    pose_lag: PoseLagOptions = PoseLagOptions()
    live: LiveSourceOptions = LiveSourceOptions()
    meshes: MeshReadingOptions = MeshReadingOptions()


DECODING = DecodingOptions()
