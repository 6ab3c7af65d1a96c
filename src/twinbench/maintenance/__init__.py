"""The commands that check, tidy and set up the user's machine.

They take a workspace, and return findings or paths for the command to print. Each file stands
alone: `doctor.py` checks a host, `trial_boot.py` is `doctor --boot`, `clean.py` removes what
twinbench made, and `starter.py` is `init`. Read `doctor.py` first.
"""
