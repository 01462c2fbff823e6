"""From a clip to a scene: start points, losses, density control and the loop."""
