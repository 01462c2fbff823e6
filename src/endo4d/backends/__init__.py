"""The compute kernels of rendering and training, behind one `Backend` interface, with a subpackage per back end."""
