"""The browser viewer. The server renders every picture and sends it as a JPEG, so the browser needs no GPU.

`server.py` accepts browser tabs. Each gets a `Tab` for its websocket, and a session that draws for it: `session.py` for
a fitted run, and `live_session.py` for a live one. The page itself is in `client/`.
"""
