"""Build the state that training starts from: tracks, motion, the first Gaussians and the light."""
