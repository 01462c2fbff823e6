"""Fitting Gaussians and their motion to a prepared clip.

`trainer.py` is the only training loop. Presets are its settings, and a back end supplies its kernels. In one step, the
table of motion or the field gives the offsets at a frame's time, the Gaussians are deformed and drawn, and Adam follows
the image loss. With `paired_steps`, the CPU computes two steps' gradients from the same state, one on each core. Every
random choice follows from the seed and the step's number, so a checkpoint needs no generator state.

In `default` and `fast`, the field is first fitted to the tracks and stored as a table. Its nodes start with the field's
motion, and then take what the field missed of the tracks. Flat Gaussians are laid from the middle frame outwards,
wherever the surface is still bare. Their thickness and opacity are not learnt, since one viewpoint cannot tell them.
Colour is divided by coverage, so that stretching opens no dark gaps.

With a moving camera, each pose is refined on the image loss, and colour is multiplied by a light that depends on
exposure, distance and the angle from the axis.
"""
