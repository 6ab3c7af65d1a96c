"""WSL 2 and later, driven from Windows."""
