"""What a benchmark can use beyond an isolated guest: the values of its `uses` key."""

VM_START = "vm-start"
SHARED_FOLDER = "shared-folder"
TCP = "tcp"
CONTAINERS = "containers"

ALL = (VM_START, SHARED_FOLDER, TCP, CONTAINERS)
# These reach the host. Each is given with its name in a question to the user.
NEED_CONSENT = {
    SHARED_FOLDER: "an empty scratch folder on this machine",
    TCP: "a TCP connection from twinbench",
}
