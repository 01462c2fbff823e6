"""Turning runs of earlier formats into today's form as they are read.

What a run lacks, by the format version that brought it:

- 10: the Gaussians that are hidden in side views.
- 9: separate curves for colour. One array, `curves`, held opacity and colour.
- 8: the table of motion. A fit stored its field, a table that took over at breaks, and corrections in `anchoring.npz`;
  live models had arrays of their own. Sampling such a field needs PyTorch.
- 7: the stored frame's lens, so points are in the pinhole's pixels. If the camera's path was estimated and moves,
  motion that all the tissue shares may then be the camera's, as in prepared clips before version 4.
- 6: the compressed series. Compact models held means in float32, other columns in float16, and curves as differences in
  time.
- 5: live runs, parallax and closed loops. Prepared clips have parallax from version 3.
- 4: breaks (tears, and the edges of sliding layers), highlights and the right eye's offsets.
- 3: `anchoring.npz`, and typed provenance, which prepared clips have from version 2. Earlier files hold it in words
  alone.
- 2: windows, gaps, light and pose corrections.
"""
