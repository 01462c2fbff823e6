"""Fill in what the run.json of an earlier format lacks. `Record.read` passes every record through `upgrade_record`."""

from dataclasses import replace
from typing import TYPE_CHECKING

from endo4d.data.legacy import infer_legacy_provenance

if TYPE_CHECKING:
    from endo4d.runs.record import Record


def upgrade_record(record: "Record") -> None:
    """Set, in place, the fields whose defaults are wrong for a record of its format version."""
    if record.format_version < 3:
        _upgrade_to_3(record)
    if record.format_version < 7:
        _upgrade_to_7(record)


def _upgrade_to_3(record: "Record") -> None:
    """Infer the provenance from its description, and name the only tracker and filling that those formats had."""
    record.provenance = infer_legacy_provenance(record.about, record.lens)
    if settings := record.settings:
        settings["flow.tracker"] = "chained"
        settings["flow.hidden_fill"] = "plate" if settings.get("priors.smoothness") else "blend"


def _upgrade_to_7(record: "Record") -> None:
    """Keep the fitted intrinsics, and mark a missing lens and tissue motion that may as well be the camera's."""
    lens, about = record.lens, record.about
    is_remapped = about.get("camera", "").endswith((", rectified", ", undistorted"))
    record.lacks_stored_eye = is_remapped and not about.get("format", "").startswith("prepared clip")
    record.read_options = replace(record.read_options, rig_check="passed", framing=(lens.fx, lens.fy, lens.cx, lens.cy))
    is_estimated = about.get("poses", "").startswith("estimated") or not (record.poses_were_given or record.is_live)
    moves = len(set(record.world_from_camera)) > 1
    record.provenance = replace(record.provenance, shared_motion_is_open=is_estimated and moves)
