# The two ways in which WSL reaches Windows files. Use with --suite everyday --only files/shared
# Before WSL 2.7.1, virtiofs serves only whole drives, so the second side is refused there.
format: 1
sides:
  9p:
    backend: wsl
    vm: {virtiofs: false}
  virtiofs:
    backend: wsl
    vm: {virtiofs: true}
