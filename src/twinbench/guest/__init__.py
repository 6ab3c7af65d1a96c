"""The one runner that every backend boots: its script, its records, and what they mean."""
