"""A model of Windows' wsl.exe that really unpacks images and runs commands in them.

It follows WSL's source at 2.6.3 and after 2.9.4, and shares nothing with twinbench's client.
It has never been compared with a running Windows.
"""

from .machine import Machine

__all__ = ["Machine"]
