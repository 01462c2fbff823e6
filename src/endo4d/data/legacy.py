"""Runs before format version 3 and prepared clips before 2 kept their provenance in words alone."""

import math
from collections.abc import Mapping

from endo4d.data.provenance import Provenance
from endo4d.geometry.camera import Intrinsics


def provenance_from_words(about: Mapping[str, str], lens: Intrinsics) -> Provenance:
    """The words outlived a focal length that was given to a prepared clip later, so the lens must agree."""
    assumed_focal = max(lens.width, lens.height * lens.fx / lens.fy) / 2 / math.tan(math.radians(35))
    return Provenance(
        focal_is_assumed=about.get("camera", "").startswith("assumed")
        and math.isclose(lens.fx, assumed_focal, rel_tol=1e-6),
        poses_are_steadied=about.get("poses", "").endswith("; their jitter is removed"),
    )
