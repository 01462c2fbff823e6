"""A run on disk, its format versions, and its windows joined."""
