"""The user's own files in an image: finding them, locking them, and noticing edits."""
