"""Takes a model out of demfi: exports it, and checks what was exported."""
