"""Planning windows, running their jobs here or on Ray, and resuming."""
