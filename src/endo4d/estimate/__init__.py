"""What a clip lacks, estimated from its training frames."""
