"""Gaussians to pictures. `interface` is the contract; `reference` defines it and `cpu` is fast."""
