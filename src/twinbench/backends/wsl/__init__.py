"""The `wsl` backend, which boots an image as a distro of WSL 2 or later, driven from Windows.

Read `backend.py` first. It calls wsl.exe through `client.py`, imports the image with `distros.py`,
writes a side's settings with `config.py` and `backup.py`, and checks each boot with
`boot_checks.py`. `kept.py`, `installer.py` and `releases.py` save and fetch the kernels of other
WSL versions.
"""
