"""The orchestration of fits: splitting a recording into windows, running their jobs here or on Ray, and resuming."""
