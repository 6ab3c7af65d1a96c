"""Where an image's files come from. Each source pins its inputs and turns them into entries."""
