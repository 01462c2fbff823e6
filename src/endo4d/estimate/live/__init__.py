"""Live estimation: a frame at a time, in a few milliseconds, and without any later frame."""
