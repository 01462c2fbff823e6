"""Which frames and pixels can be used."""
