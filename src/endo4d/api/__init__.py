"""The public functions and classes. Each command is one call of them."""
