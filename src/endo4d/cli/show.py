"""The command line's progress bars, warnings and tables. Users' text is never read as Rich markup."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn
from rich.table import Column, Table

import endo4d

_LOG_LINES = 10  # per stage, where there is no terminal to draw bars on

_out = Console(markup=False, highlight=False, emoji=False)
_err = Console(markup=False, highlight=False, emoji=False, stderr=True)

_ROWS = {
    "Preset": "{preset}",
    "Trust it for looking?": "{verdict[looking]}",
    "Trust it for measuring?": "{verdict[measuring]}",
    "Scored on": "{scored_on} frames",
    "Tissue share": "{tissue_share:.0%}",
    "PSNR / SSIM, masked pixels zeroed": "{psnr:.2f} / {ssim:.4f}",
    "  neighbour blend, no model": "{neighbour_blend[psnr]:.2f} / {neighbour_blend[ssim]:.4f}",
    "  flow blend, no model": "{flow_blend[psnr]:.2f} / {flow_blend[ssim]:.4f}",
    "PSNR / SSIM, tissue only": "{psnr_tissue:.2f} / {ssim_tissue:.4f}",
    "  neighbour blend": "{neighbour_blend[psnr_tissue]:.2f} / {neighbour_blend[ssim_tissue]:.4f}",
    "  flow blend": "{flow_blend[psnr_tissue]:.2f} / {flow_blend[ssim_tissue]:.4f}",
    "The report's sample, masked pixels zeroed": "{report_sample[psnr]:.2f} / {report_sample[ssim]:.4f}",
    "  tissue only": "{report_sample[psnr_tissue]:.2f} / {report_sample[ssim_tissue]:.4f}",
    "Scored pixels that never trained": "{untrained[share]:.2%}",
    "  without them, masked pixels zeroed": "{untrained[without][psnr]:.2f} / {untrained[without][ssim]:.4f}",
    "  without them, tissue only": "{untrained[without][psnr_tissue]:.2f} / {untrained[without][ssim_tissue]:.4f}",
    "LPIPS, AlexNet": "{lpips[alex]:.4f}",
    "LPIPS, VGG": "{lpips[vgg]:.4f}",
    "Depth error against truth, RMSE": "{truth[rmse]:.3g} {unit}",
    "Depth agreement with the input, RMSE": "{input[rmse]:.3g} {unit}",
    "Right eye against the real one, median / 90%": "{right_eye[median_px]:.2f} / {right_eye[p90_px]:.2f} px",
    "3D track error, seen": "{phantom[track_error_seen_mm]:.2f} mm",
    "3D track error, hidden": "{phantom[track_error_hidden_mm]:.2f} mm",
    "Distance error": "{phantom[distance_error]:.1%}",
    "Principal strain error": "{phantom[strain_error]:.3f}",
    "Second viewpoint, PSNR": "{phantom[second_view_psnr]:.2f}",
    "Second viewpoint, depth RMSE": "{phantom[second_view_depth_rmse_mm]:.2f} mm",
    "Track error, mean / 95th percentile": "{tracks[mean_px]:.2f} / {tracks[p95_px]:.2f} px",
    "  after an occlusion": "{tracks[after_occlusion_px]:.2f} px",
    "  while hidden": "{tracks[hidden_px]:.2f} px",
    "  standing still, no model": "{tracks[standing_still_px]:.2f} px",
    "  in 3D, seen": "{tracks[seen_mm]:.2f} mm",
    "  in 3D, hidden": "{tracks[hidden_mm]:.2f} mm",
    "Track accuracy over 2 to 32 px": "{tracks[accuracy_px]:.1%}",
    "  over 2 to 32 mm": "{tracks[accuracy_mm]:.1%}",
    "Average Jaccard, px": "{tracks[average_jaccard_px]:.1%}",
    "  mm": "{tracks[average_jaccard_mm]:.1%}",
    "True x and y inside their error bars": "{tracks[inside_errors_px]:.0%}",
    "  X, Y and Z": "{tracks[inside_errors_mm]:.0%}",
    "Playback": "{playback_fps:.0f} FPS",
    "Windows": "{windows}",
    "Gaussians": "{gaussians:,}",
    "Size": "{size_mb:.1f} MB",
    "Fit time": "{fit_seconds:.0f} s",
}


def warn(message: str) -> None:
    _log(f"warning: {message}")


@contextmanager
def warnings_on_failure() -> Iterator[None]:
    """Hold back the warnings of a fit, whose summary gives them, and print them only if it does not get that far."""
    held: list[str] = []
    try:
        with endo4d.monitored(warn=held.append):
            yield
    except BaseException:
        list(map(warn, held))
        raise


def _log(line: str) -> None:
    """Print to the standard error. A terminal that has closed must not stop the work, which may yet be saved."""
    with suppress(OSError):
        _err.print(line, soft_wrap=True)


@contextmanager
def progress() -> Iterator[None]:
    """Draw progress bars for the calls in this block, and print their notes once the bars have ended."""
    loss_column, left = TextColumn("{task.fields[loss]}"), TimeRemainingColumn(elapsed_when_finished=True)
    bars = Progress(
        "{task.description}",
        BarColumn(),
        MofNCompleteColumn(),
        loss_column,
        left,
        console=_err,
        refresh_per_second=2,
        disable=not _err.is_terminal,
    )
    tasks: dict[str, TaskID] = {}

    def report(stage: str, done: int, total: int, loss: float | None) -> None:
        text = "" if loss is None else f"loss {loss:.4f}"
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage, total=total, completed=max(done - 1, 0), loss=text)
        before = bars.tasks[tasks[stage]].completed
        bars.update(tasks[stage], completed=done, total=total, loss=text)
        if bars.disable and done // (every := -(-total // _LOG_LINES) or 1) > before // every:
            seconds = bars.tasks[tasks[stage]].time_remaining
            _log(", ".join(filter(None, [f"{stage} {done}/{total}", text, f"{seconds:.0f} s left" if seconds else ""])))

    notes: list[str] = []
    try:
        with bars if _err.is_terminal else nullcontext(), endo4d.monitored(progress=report, note=notes.append):
            yield
    finally:
        for note in notes:
            print(note)


def facts(named: dict[str, str]) -> None:
    for name, text in named.items():
        _out.print(f"{name + ':':<15}" + text.replace("\n", "\n" + " " * 15), soft_wrap=True)


def batch(rows: list[dict[str, Any]]) -> None:
    columns = {
        "Frames": "{frames}",
        "Windows": "{windows}",
        "Scored on": "{scored_on}",
        "Tissue PSNR": "{psnr_tissue:.2f}",
    }
    columns |= {"Flow blend": "{flow_blend_psnr_tissue:.2f}", "Neighbour blend": "{neighbour_blend_psnr_tissue:.2f}"}
    _print_rows(rows, columns)


def bench(rows: list[dict[str, Any]]) -> None:
    columns = {
        "Track, px": "{track_px:.2f}",
        "Chained flow": "{flow_track_px:.2f}",
        "Inside bars": "{inside_bars:.0%}",
        "Mask IoU": "{mask_iou:.2f}",
        "Tissue PSNR": "{psnr_tissue:.1f}",
        "Flow blend": "{flow_blend_psnr_tissue:.1f}",
    }
    _print_rows(rows, columns)


def _print_rows(rows: list[dict[str, Any]], columns: dict[str, str]) -> None:
    table = Table(Column(overflow="fold", min_width=min(max(len(row["name"]) for row in rows), 20)), *columns, box=None)
    for row in rows:
        table.add_row(row["name"], *(["failed"] if row["error"] else (_cell(cell, row) for cell in columns.values())))
    _out.print(table)
    for row in rows:
        if row["error"]:
            _out.print(f"{row['name']}: {row['error']}", soft_wrap=True)


def scores(results: list[dict[str, Any]], warned: Sequence[str] = ()) -> None:
    """Print a table with a column of scores per run, then each verdict's doubts and the notes not already `warned`."""
    table = Table(Column(no_wrap=True), box=None)
    for result in results:
        table.add_column(result["run"], overflow="fold")
    for label, template in _ROWS.items():
        if any(cells := [_cell(template, result) for result in results]):
            table.add_row(label, *cells)
    _out.print(table)
    for result in results:
        on = f" on {result['run']}" if len(results) > 1 else ""
        for finding in result["verdict"]["findings"]:
            if {finding["looking"], finding["measuring"]} - {"yes", None}:
                sentences = finding["found"] + ".", finding["limit"], finding["remedy"]
                _out.print(f"Doubt{on}: {' '.join(filter(None, sentences))}", soft_wrap=True)
        for note in result["notes"]:
            if f"{result['run']}: {note}" not in warned:
                _out.print(f"Note{on}: {note}", soft_wrap=True)


def _cell(template: str, result: dict[str, Any]) -> str:
    known = {key: value for key, value in result.items() if value is not None}
    if "untrained" in known and not known["untrained"]["share"]:
        del known["untrained"]  # its rows would only repeat the scores
    if "lpips" in known:
        known["lpips"] = {known["lpips_variant"]: known["lpips"]}  # a row each, since they cannot be compared
    try:
        return template.format_map(known | ({known["depth"]["against"]: known["depth"]} if "depth" in known else {}))
    except (KeyError, TypeError):  # a score that this run does not have
        return ""
