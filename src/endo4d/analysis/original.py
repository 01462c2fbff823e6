"""The footage that a run was fitted to."""

from pathlib import Path

from endo4d.clips.arrays import ARRAYS
from endo4d.clips.source import Named, Source, clip_digest, open_source, phantom_of
from endo4d.errors import Endo4dError
from endo4d.scene.run import IMPORTED, Run


def original_source(run: Run, moved_to: Named | None, notes: list[str]) -> Source | None:
    """None if it is gone."""
    record = run._record
    if moved_to is None:
        if record.preset == IMPORTED or record.source == ARRAYS:
            return None
        if not (phantom_of(record.source) or Path(record.source).exists()):
            return None
    source = open_source(name := moved_to or record.source, record.read_options)
    if clip_digest(clip := source.clip) != record.source_sha256:
        lens = clip.source_lens or clip.lens
        if clip.frames.tolist() != record.frames or (lens.width, lens.height) != (
            record.lens.width,
            record.lens.height,
        ):
            remedy = "give --source the fitted clip"
            raise Endo4dError(str(name), f"has other frames or another size than {run.folder}", remedy)
        notes.append(f"{name} is not exactly the clip that was fitted: its content differs")
    return source
