"""The training losses, apart from the image loss itself, which is a kernel of each back end."""
