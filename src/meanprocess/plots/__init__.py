"""Arrays in, Matplotlib figures out. Internal: models and commands draw through it."""

from meanprocess.plots._text import with_fonts as with_fonts
