"""The GPU back end: Triton kernels, replayed as CUDA graphs.

All frames stay on the device, and a training step is one graph. The graphs are captured again when shapes change. Tiles
are 8x8 pixels, since fitted splats are about a pixel wide and would waste most of a larger tile. A graph needs a fixed
number of pairs of splat and tile, so the buffer holds half as many again as the fullest image so far. A training image
that still overflows gives no gradient, and a rendered one is drawn again.

Only `backend.py` can be imported without Triton.
"""
