"""The loop of `endo4d live`, which tracks points and builds a model while the frames arrive."""
