"""Arrays in, Matplotlib figures out. Internal: models and commands draw through it."""
