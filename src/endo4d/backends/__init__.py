"""The kernels, behind one interface."""
