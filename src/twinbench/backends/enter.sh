# enter.sh PIVOT_ROOT COMMAND...: runs COMMAND in a throw-away view of the folder ./tree.
# It starts in the round's folder, as root of new user, mount, PID and network namespaces.
set -e
pivot_root=$1
shift
mkdir upper work root scratch
if ! mount -t overlay overlay -o lowerdir=tree,upperdir=upper,workdir=work,userxattr root 2>/dev/null
then
    cp -a tree/. root
    mount --bind root root
fi
cd root

# The image may hold symlinks here, which would lead the mounts out of it.
for folder in proc sys dev var var/twinbench .host; do
    if [ -L $folder ] || [ ! -d $folder ]; then
        rm -f $folder
        mkdir $folder
    fi
done
mount --bind ../scratch var/twinbench
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys 2>/dev/null || :
# For the real root these would be the host's own settings.
for settings in sys sysrq-trigger irq bus fs; do
    [ ! -e proc/$settings ] || mount --bind -o ro proc/$settings proc/$settings
done
mount -t tmpfs -o mode=755 dev dev
mkdir -m 1777 dev/shm
for device in null zero full random urandom; do
    : >dev/$device
    mount --bind /dev/$device dev/$device
done
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr

"$pivot_root" . .host
cd /
hash -r
busybox umount -l /.host
busybox hostname twinbench
# In a further user namespace, the mounts above can be neither removed nor made writable.
exec busybox unshare -Urmn "$@"
