"""Small image helpers."""
