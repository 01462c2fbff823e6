"""The camera's path."""
