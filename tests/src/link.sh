#!/bin/sh
# Usage: link.sh DIR COMMAND...
# Runs COMMAND behind two pumps, one each way, that a test can kill or freeze as if they were the
# network. While DIR/cut exists nothing connects.
dir=$1
shift
if [ -e "$dir/cut" ]; then
    echo "the link is cut" >&2
    exit 255
fi
pump() {
    # shellcheck disable=SC2016
    exec env TEST_PUMP="$dir" sh -c '[ -e "$TEST_PUMP/cut" ] || exec cat'
}
rm -f "$dir/in.$$"
mkfifo "$dir/in.$$"
exec 3<&0
pump <&3 >"$dir/in.$$" 2>/dev/null 3<&- &
exec </dev/null 3<&-
"$@" <"$dir/in.$$" | pump
