"""Fills in what the clip.json of an earlier format lacks. `runs/upgrades/` does the same for runs."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from endo4d.data.provenance import Provenance
from endo4d.geometry.camera import Intrinsics

if TYPE_CHECKING:
    from endo4d.data.layouts.prepared import ClipRecord


def upgrade_clip_record(record: "ClipRecord") -> None:
    """Set, in place, the fields whose defaults are wrong for a prepared clip of its format version."""
    if record.clip_format_version < 2:
        record.focal_is_assumed = infer_legacy_provenance(record.about, record.lens).focal_is_assumed
    if record.clip_format_version < 4:
        moves = len({frame.world_from_camera for frame in record.frames}) > 1
        record.shared_motion_is_open = moves and "poses" in record.estimated


def infer_legacy_provenance(about: Mapping[str, str], lens: Intrinsics) -> Provenance:
    """Infer a `Provenance` from the text in `about`, which is all that runs before format 3 and clips before 2 stored.

    The text still said "assumed" after a prepared clip was given a focal length, so `lens` must see 70 degrees too.
    """
    assumed_focal = max(lens.width, lens.height * lens.fx / lens.fy) / 2 / math.tan(math.radians(35))
    return Provenance(
        focal_is_assumed=about.get("camera", "").startswith("assumed")
        and math.isclose(lens.fx, assumed_focal, rel_tol=1e-6),
        poses_are_steadied=about.get("poses", "").endswith("; their jitter is removed"),
    )
