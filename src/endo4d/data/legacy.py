"""Migrates runs before format version 3 and prepared clips before 2, which stored their provenance only as text."""

import math
from collections.abc import Mapping

from endo4d.data.provenance import Provenance
from endo4d.geometry.camera import Intrinsics


def infer_legacy_provenance(about: Mapping[str, str], lens: Intrinsics) -> Provenance:
    """Infer a `Provenance` from the descriptions in `about`.

    The text still said "assumed" after a prepared clip was given a focal length, so `lens` must agree with it.
    """
    assumed_focal = max(lens.width, lens.height * lens.fx / lens.fy) / 2 / math.tan(math.radians(35))
    return Provenance(
        focal_is_assumed=about.get("camera", "").startswith("assumed")
        and math.isclose(lens.fx, assumed_focal, rel_tol=1e-6),
        poses_are_steadied=about.get("poses", "").endswith("; their jitter is removed"),
    )
