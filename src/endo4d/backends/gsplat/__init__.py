"""The back end that renders with the gsplat library. Only `backend` can be imported without gsplat."""
