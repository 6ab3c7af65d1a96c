"""`--hosts`: one experiment on several machines at once, over SSH.

This is the controller's part, and the data that both ends share. A host's part is in `host_side`.
"""
