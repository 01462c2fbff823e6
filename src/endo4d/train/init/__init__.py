"""The state that training starts from."""
