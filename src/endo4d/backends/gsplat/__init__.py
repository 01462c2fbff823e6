"""gsplat's renderer. Only `backend` can be imported without gsplat."""
