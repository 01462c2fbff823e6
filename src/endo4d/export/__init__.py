"""Pictures and video from a run."""
