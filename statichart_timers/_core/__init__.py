"""Plain values that the rest is built on. Nothing here imports Django."""
