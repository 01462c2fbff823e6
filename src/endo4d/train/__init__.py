"""The training loop, its settings, and the steps that prepare a scene for it and finish the scene afterwards."""
