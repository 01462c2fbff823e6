"""A run as one web page. `page.py` writes it, and the scripts in `player/` play it."""
