"""Finding how far the right eye lies from the left's rows and instants.

Depth moves a point along its row only. So a step up or down between the eyes is the rig's error, or the tissue's
motion in the time by which one eye leads. Sideways motion in that time would read as depth.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float

from endo4d.backends.threads import side_by_side
from endo4d.data.clip import DecodedClip
from endo4d.data.provenance import EyeOffsets
from endo4d.estimate.depth.stereo import from_the_left, rough_disparity, textured_tissue
from endo4d.imaging.optical_flow import optical_flow
from endo4d.imaging.robust import robust_fit
from endo4d.imaging.sampling import resize, size_within

_SIDE, _FRAMES, _EVERY = 320, 12, 5
_MOST_LEAD = 4  # frames; the best must lie within
_LEAST_LEAD = 0.25
_CLEARLY = 0.85  # a lead counts if it leaves this share of the rows' mismatch
_SCALE = 0.25  # pixels at `_SIDE`: larger mismatches count less and less


def find_offsets(clip: DecodedClip, lead: float | None = None) -> EyeOffsets:
    """All but `x`, which only a known depth can show. A given `lead` is kept."""
    assert clip.right is not None
    size, times = size_within(clip.tissue.shape[1:], _SIDE), clip.times
    left, right = ([resize(image[..., 1], *size) for image in eye] for eye in (clip.color, clip.right))
    changes = [cv2.norm(left[max(k - 1, 0)], left[min(k + 1, len(clip) - 1)], cv2.NORM_L1) for k in range(len(clip))]
    inner = np.arange(len(clip))[_MOST_LEAD:-_MOST_LEAD]
    parts = np.array_split(inner if len(inner) else np.arange(len(clip)), _FRAMES)
    chosen = [int(part[np.take(changes, part).argmax()]) for part in parts if len(part)]
    rows, columns = (np.indices(size[::-1]) - (np.array(size[::-1])[:, None, None] - 1) / 2)[:, ::_EVERY, ::_EVERY]

    steps: Sequence[float] = range(-_MOST_LEAD, _MOST_LEAD + 1) if lead is None and len(inner) else [lead or 0]

    def samples(index: int) -> dict[float, Float[np.ndarray, "n 5"]]:
        """For each lead: 1, x, y, the speed down the image, and the step down between the eyes that is left."""
        used = textured_tissue(left[index], resize(clip.tissue[index].astype(np.float32), *size))[::_EVERY, ::_EVERY]

        disparity = rough_disparity(left[index], right[index])

        def down(to: np.ndarray) -> np.ndarray:
            return optical_flow(left[index], to, "quick")[::_EVERY, ::_EVERY, 1][used]

        ends = max(index - 1, 0), min(index + 1, len(clip) - 1)
        speed = (down(left[ends[1]]) - down(left[ends[0]])) / max(times[ends[1]] - times[ends[0]], 1e-9)
        found = {}
        for step in steps:
            other = int(np.abs(times - (times[index] - step)).argmin())
            rest = down(from_the_left(right[other], disparity)) - speed * (times[other] + step - times[index])
            found[step] = np.column_stack([np.ones_like(speed), columns[used], rows[used], speed, rest])
        return found

    frames = list(side_by_side(samples, chosen))
    tables = {step: np.concatenate([each[step] for each in frames]) for step in steps}
    lead = lead or 0.0
    if not len(tables[lead]):
        return EyeOffsets(lead)
    fits = {step: robust_fit(table[:, :3], table[:, 4], _SCALE) for step, table in tables.items()}
    best, (plane, mismatch) = min(fits, key=lambda step: fits[step][1]), fits[lead]
    if best - 1 in fits and best + 1 in fits:
        refined, left_over = robust_fit(tables[best][:, :4], tables[best][:, 4], _SCALE)
        is_sharp = left_over < _CLEARLY * min(mismatch, fits[best - 1][1], fits[best + 1][1]) and abs(refined[3]) < 0.75
        if is_sharp and abs(best + refined[3]) >= _LEAST_LEAD:
            plane, lead = refined, best + float(refined[3])
    return EyeOffsets(round(lead, 2), 0.0, float(plane[0] / size[0]), (float(plane[1]), float(plane[2])))
