"""From samples to verdicts. Pure functions: nothing here reads a file or boots a guest."""
