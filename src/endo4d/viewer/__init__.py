"""The browser viewer. Images are drawn here and sent as images, so the browser needs no GPU."""
