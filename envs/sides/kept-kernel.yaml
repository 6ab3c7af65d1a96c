# The kernel from before an upgrade against the installed one. Both run under the installed WSL's
# init, so this compares kernels, not WSL versions. `kept:previous` is the newest kept version
# other than the installed one; name another like `kept:2.6.3.0`.
format: 1
sides:
  kept-kernel:
    backend: wsl
    kernel: kept:previous
  installed-kernel:
    backend: wsl
