"""A run on disk: its files, their earlier formats, and its separately fitted windows joined into one world."""
