# WSL's two main networking modes. Use with --suite everyday --only net/
format: 1
sides:
  nat:
    backend: wsl
    vm: {networkingMode: nat}
  mirrored:
    backend: wsl
    vm: {networkingMode: mirrored}
