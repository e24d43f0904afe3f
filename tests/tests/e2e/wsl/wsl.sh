#!/bin/sh
# A stand-in for wsl.exe and, as towline.exe in a distro, for WSL's way of running a Windows program.
# In $state, distros/NAME holds a distro's environment and windows holds the Windows user's.
# While the file broken is there, no distro starts.
state=@STATE@

# wsl.exe writes its own messages as UTF-16 with no byte order mark, and most of them to stdout.
say() {
    if [ "${WSL_UTF8-}" = 1 ]; then encoding=UTF-8; else encoding=UTF-16LE; fi
    printf '%s\r\n' "$@" | iconv -f UTF-8 -t "$encoding"
}

fail() {
    say "$@"
    exit 255
}

# cross ENVIRONMENT OTHER_WAY COMMAND...
# Only WSLENV crosses, with the variables that it lists, unless their flag is for the other way.
cross() {
    environment=$1 other_way=$2
    shift 2
    set -f
    IFS=:
    for entry in ${WSLENV-}; do
        case $entry in '' | */*"$other_way"*) continue ;; esac
        if value=$(printenv "${entry%%/*}"); then set -- "${entry%%/*}=$value" "$@"; fi
    done
    while IFS= read -r variable; do set -- "$variable" "$@"; done <"$environment"
    env -i WSLENV="${WSLENV-}" "$@"
}

if [ "${0##*/}" = towline.exe ]; then
    cross "$state/windows" u towline "$@"
    exit
fi

echo "$*" >>"$state/calls"
case $* in '--list --quiet' | '-l -q')
    set -- "$state"/distros/*
    [ -e "$1" ] || fail "Windows Subsystem for Linux has no installed distributions."
    for distro; do say "${distro##*/}"; done
    exit
    ;;
esac

distro='' folder=$PWD
while :; do
    case ${1-} in
    -d | --distribution) distro=$(find "$state/distros" -type f -iname "$2") ;;
    --cd) folder=$2 ;;
    -e | --exec) break ;;
    # The real one hands a command without --exec to the user's shell, which expands it.
    *) fail "Invalid command line argument: ${1-}" ;;
    esac
    shift 2
done
shift
[ -n "$distro" ] || fail "There is no distribution with the supplied name." "Error code: Wsl/Service/WSL_E_DISTRO_NOT_FOUND"
[ ! -e "$state/broken" ] || fail "$(cat "$state/broken")"
case $1 in /*) ;; *) fail "execvpe($1) failed: No such file or directory" ;; esac
if [ "$folder" = "~" ]; then folder=$(sed -n 's/^HOME=//p' "$distro"); fi

say "wsl: A localhost proxy configuration was detected but not mirrored into WSL." >&2
cd "$folder" && cross "$distro" w "$@"
