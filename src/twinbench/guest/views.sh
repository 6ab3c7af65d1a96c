# Keeping apart the sides that share a boot or a disk. Each gets a view: mount, IPC and host-name
# namespaces of its own, with a copy-on-write root. Its folder on the real disk stands at $SCRATCH
# there, so it sees the same paths as without a view.
#
# A backend sets PLAIN_ROOT where the kernel refuses / as the lower layer of an overlay.

# This runs in the new namespaces. Its arguments: LOWER FOLDER SCRATCH RUNNER BUSYBOX.
MAKE_VIEW='
lower=$1 folder=$2 SCRATCH=$3 T=$4 BB=$5 root=$2.view/root
$BB mkdir -p $root $folder.view/upper $folder.view/work $folder/.runner
$BB cp -a $SCRATCH/bin $folder
layers=lowerdir=$lower,upperdir=$folder.view/upper,workdir=$folder.view/work
# A user namespace needs userxattr, which kernels before 5.11 do not know.
$BB mount -t overlay -o $layers,userxattr view $root || $BB mount -t overlay -o $layers view $root
# Otherwise a temporary file would leave its folder in the upper layer, where the survey looks.
$BB touch -c $root/tmp $root/opt/twinbench

show() {
    if [ -d "$1" ]; then $BB mkdir -p "$root$1"; else [ -e "$root$1" ] || : >"$root$1"; fi
    $BB mount -o "$2" "$1" "$root$1"
}
new_tmpfs() {
    $BB mkdir -p "$root$1"
    $BB mount -t tmpfs -o "mode=$($BB stat -c %a "$1")" view "$root$1"
}

show /proc rbind
show /sys rbind
new_tmpfs /dev
nodes=
for node in /dev/*; do
    [ -d $node ] && [ ! -L $node ] || nodes="$nodes $node"
done
$BB cp -a $nodes $root/dev 2>/dev/null || : # a user namespace can only bind a device
for node in /dev/*; do
    [ ! -e $root$node ] && [ ! -L $root$node ] || continue
    case $node in
    $lower) ;;
    /dev/shm) new_tmpfs $node ;;
    /dev/mqueue) $BB mkdir $root$node && $BB mount -t mqueue view $root$node ;;
    *) show $node rbind ;;
    esac
done

# What else the system has mounted, as WSL does, is either new or cannot be written.
mounts=$($BB cat /proc/mounts)
echo "$mounts" | while read -r _ place kind _; do
    [ -e "$place" ] || continue
    case $kind:$place/ in
    *:// | *:/proc/* | *:/sys/* | *:/dev/* | *:$SCRATCH/*) ;;
    tmpfs:/run/* | tmpfs:/tmp/*) new_tmpfs "$place" ;;
    *)
        show "$place" bind
        $BB mount -o remount,bind,ro "$root$place"
        ;;
    esac
done

$BB mount -o bind $folder $root$SCRATCH
show $T rbind
cd $root
$BB mkdir dev/.old
$BB pivot_root . dev/.old
cd /
$BB umount -l /dev/.old
$BB rmdir /dev/.old
# The view lasts as long as this process.
trap "" HUP INT TERM
echo made
exec >/dev/null 2>&1
read -r _ <>$T/never
'

# make_views FOLDER...: sets VIEW_N to the words that run a command in the view of side N.
make_views() {
    $BB mkfifo $T/never || return
    write $T/make-view "$MAKE_VIEW"
    holders= number=0
    trap 'kill -9 $holders 2>/dev/null' EXIT
    for folder; do
        # A pipe for each: a view that closed a shared one late would end the wait for the next.
        $BB mkfifo $T/made-$number || return
        $BB unshare -m -i -u /bin/sh -e $T/make-view "${PLAIN_ROOT:-/}" $folder $SCRATCH $T $BB \
            >$T/made-$number &
        holders="$holders $!" view="$BB nsenter -t $! -m -i -u -r"
        read -r _ <$T/made-$number && $view /bin/sh -c "[ -d $SCRATCH/work ]" || return
        eval "VIEW_$number='$view' ROOT_$number=/proc/$!/root"
        echo /proc/$! >$folder.view/holder
        number=$((number + 1))
    done
}

# keep_apart FOLDER...: without views, the boot ends once it has said what it is.
keep_apart() {
    make_views "$@" 2>$T/log && return
    emit_file $T/log together
    TOGETHER=yes
}
