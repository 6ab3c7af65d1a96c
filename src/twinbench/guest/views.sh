# Isolates the sides that share a boot or a disk, so that one cannot see the files of another. Each
# side gets a view: mount, IPC and host-name namespaces of its own, with a copy-on-write overlay as
# its root. In the view, the side's folder on the real disk is mounted at $SCRATCH. So a benchmark
# sees the same paths with and without a view.
#
# A backend sets PLAIN_ROOT to another lower layer, if the kernel refuses / as one.

# The script that builds one view. It runs in the new namespaces, with the arguments LOWER FOLDER
# SCRATCH RUNNER BUSYBOX. It is in single quotes, so its comments can have no apostrophe.
MAKE_VIEW='
lower=$1 folder=$2 SCRATCH=$3 T=$4 BB=$5 root=$2.view/root
$BB mkdir -p $root $folder.view/upper $folder.view/work $folder/.runner
$BB cp -a $SCRATCH/bin $folder
layers=lowerdir=$lower,upperdir=$folder.view/upper,workdir=$folder.view/work
# A user namespace needs userxattr, which kernels before 5.11 do not know.
$BB mount -t overlay -o $layers,userxattr view $root || $BB mount -t overlay -o $layers view $root
# Copy these folders to the upper layer now. Otherwise the first temporary file in one would do
# that, and digest_files would take it for a file that the benchmark left.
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

# Handle the other mounts, such as those that WSL adds. A tmpfs for temporary files is replaced by
# an empty one. All others are shown read-only.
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
# The namespaces last as long as this process, so it waits on a pipe that nothing writes to.
trap "" HUP INT TERM
echo made
exec >/dev/null 2>&1
read -r _ <>$T/never
'

# make_views FOLDER...: makes one view for each side. Sets VIEW_N to a wrapper that runs a command
# in the view of side N, and ROOT_N to the path of its root as the runner sees it.
make_views() {
    $BB mkfifo $T/never || return
    write $T/make-view "$MAKE_VIEW"
    holders= number=0
    trap 'kill -9 $holders 2>/dev/null' EXIT
    for folder; do
        # Each view reports on a pipe of its own. If they shared one, a view that closed it late
        # would end the wait for the next view too early.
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

# isolate_sides FOLDER...: makes the views, or tells the host why it cannot. In that case it sets
# VIEWS_FAILED, and the script ends after the fingerprint without taking a sample.
isolate_sides() {
    make_views "$@" 2>$T/log && return
    emit_file $T/log together
    VIEWS_FAILED=yes
}
