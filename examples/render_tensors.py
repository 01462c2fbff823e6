"""The differentiable renderer on plain tensors: fit 2,000 Gaussians to one image with PyTorch's own Adam."""

import torch

import endo4d

torch.manual_seed(0)
camera = endo4d.Camera(width=96, height=96, fx=100, fy=100, cx=47.5, cy=47.5)
y, x = torch.meshgrid(torch.linspace(-1, 1, 96), torch.linspace(-1, 1, 96), indexing="ij")
target = torch.stack([(6 * x).sin(), (9 * x.hypot(y)).cos(), x * y], 2) * 0.4 + 0.5

count = 2000
gaussians = endo4d.Gaussians(
    means=torch.rand(count, 3) + torch.tensor([-0.5, -0.5, 0.5]),
    quaternions=torch.randn(count, 4),
    log_scales=torch.full((count, 3), -3.8),
    opacity_logits=torch.zeros(count),
    colors=torch.rand(count, 3),
)
optimiser = torch.optim.Adam([tensor.requires_grad_() for tensor in gaussians], lr=0.01)
for _ in range(150):
    image = endo4d.render_gaussians(*gaussians, camera)  # image.color, image.depth, image.coverage
    loss = (image.color - target).square().mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
print(f"The image is matched to {-10 * loss.log10().item():.1f} dB")
