# serve BUSYBOX FOLDER COMMAND...: runs COMMAND, which is the `prepare` step. Then it repeats the
# script FOLDER/ready until that succeeds. It fails if `ready` names a missing program, or if every
# process that `prepare` started has ended. The steps inherit this shell's variables, so the names
# of those set here start with tb_.
tb_busybox=$1 tb_folder=$2
shift 2
tb_before=" $(echo /proc/[0-9]*) "

# Succeeds if a process that started after this script did is still running.
is_serving() {
    for tb_process in /proc/[0-9]*; do
        case $tb_before in *" $tb_process "*) continue ;; esac
        case $($tb_busybox tr '\0' ' ' <$tb_process/cmdline) in
        '' | "$tb_busybox sleep "*) ;; # it has ended, or is the kernel's or the runner's
        *) return 0 ;;
        esac
    done 2>/dev/null
    return 1
}

"$@" || exit
echo >$tb_folder/waiting
until /bin/sh -e $tb_folder/ready >$tb_folder/trying 2>&1; do
    tb_status=$?
    $tb_busybox mv $tb_folder/trying $tb_folder/tried
    if [ $tb_status = 127 ] || ! is_serving; then
        $tb_busybox cat $tb_folder/tried >&2
        exit $tb_status
    fi
    $tb_busybox sleep 0.05
done
