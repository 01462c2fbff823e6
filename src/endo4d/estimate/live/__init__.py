"""The estimates as they are made live: a frame at a time, in a few milliseconds, and from no later frame."""
