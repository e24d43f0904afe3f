# shellcheck shell=sh
# Installs missing programs from Debian's packages. Read by tests/run and .ci/run.

PATH=$PATH:/usr/sbin:/sbin
lists_updated=false

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Sets $missing and $packages for the PROGRAM:PACKAGE pairs whose program is not on PATH.
find_missing() {
    missing=""
    packages=""
    for pair; do
        if ! command -v "${pair%:*}" >/dev/null; then
            missing="$missing ${pair%:*}"
            packages="$packages${pair#*:} "
        fi
    done
}

# need PROGRAM:PACKAGE...
# Fails, with the programs' names in $missing, if any is still absent afterwards.
need() {
    find_missing "$@"
    if [ -n "${packages# }" ] && command -v apt-get >/dev/null; then
        $lists_updated || as_root apt-get update -qq
        lists_updated=true
        # shellcheck disable=SC2086
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages
        find_missing "$@"
    fi
    [ -z "$missing" ]
}
