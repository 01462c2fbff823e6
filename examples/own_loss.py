"""Add losses of your own to a fit: one on the rendering, and one on the Gaussians."""

import endo4d


def edges(step: endo4d.Step):
    """Match the frame's horizontal gradients, on tissue."""
    error = (step.rendering.color - step.color).diff(dim=1)
    return 0.1 * error[step.tissue[:, 1:] & step.tissue[:, :-1]].abs().mean()


def roundness(step: endo4d.Step):
    """Discourage needles: no disc should be over twice as long as it is wide."""
    length, width, _ = step.canonical.log_scales.sort(descending=True).values.T
    return 0.01 * (length - width - 0.7).relu().mean()


run = endo4d.fit_clip("phantom", "runs/losses", preset="fast", frames=(0, 12), holdout=8, losses=[edges, roundness])
print(f"With both losses: {endo4d.evaluate(run)['psnr_tissue']:.1f} dB")
