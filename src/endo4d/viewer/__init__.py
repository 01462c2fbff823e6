"""The browser viewer. Pictures are drawn here and sent as images, so the browser needs no GPU."""
