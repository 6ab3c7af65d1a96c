"""What each command does, from the parts below. Nothing here prints or exits."""
