# shellcheck shell=sh
# The host feeds this to the remote sh and then calls one function at a time. Each answers with a
# line that starts with $mark, and the host sends nothing until it has seen that line, because a
# shell reads ahead and would swallow what was meant for the program that it starts.

say() { printf '\n%s %s\n' "$mark" "$*"; }

has() { command -v "$1" >/dev/null 2>&1; }

# MARK HOST MACHINE NAME KIND HOME: says what this machine is and what is installed.
probe() {
    mark=$1 tl_host=$2 tl_machine=$3 tl_name=$4 tl_kind=$5
    if [ -t 0 ]; then say terminal; return; fi
    tl_path=$PATH
    PATH=${PATH:+$PATH:}/usr/bin:/bin
    case $6 in
        /*) tl_home=$6 ;;
        '') case ${XDG_STATE_HOME-} in
                /*) tl_home=$XDG_STATE_HOME ;;
                *) tl_home=${HOME:+$HOME/.local/state} ;;
            esac
            tl_home=${tl_home:+$tl_home/towline/relays/$tl_host-$tl_name} ;;
        *) tl_home=${HOME:+$HOME/${6#\~/}} ;;
    esac
    if [ -z "$tl_home" ]; then say homeless; return; fi
    tl_bin=$tl_home/bin
    tl_upload=$tl_bin/.upload.$$
    tl_installed=
    if [ -x "$tl_bin/towline" ] && [ -s "$tl_bin/towline" ]; then
        if [ -r "$tl_bin/installed" ]; then
            read -r tl_installed <"$tl_bin/installed"
        elif [ -r "$tl_home/hosting.json" ]; then
            tl_installed=restored
        fi
    fi
    say found "$(uname -s 2>/dev/null)/$(uname -m 2>/dev/null)/$tl_installed"
}

# Clears what shells that have died left behind.
prepare() {
    (umask 077 && mkdir -p "$tl_bin") || return
    for tl_old in "$tl_bin"/.upload.*; do
        kill -0 "${tl_old##*.}" 2>/dev/null || rm -f "$tl_old"
    done
    rm -f "$tl_upload"
}

# Leaves no trace of an attempt. rmdir spares whatever holds anything.
give_up() {
    rm -f "$tl_upload"
    rmdir "$tl_bin" 2>/dev/null
    say "$1"
}

size() { echo $(($(wc -c <"$tl_upload"))); }

# SIZE: copies that much of stdin to the upload. A read from a pipe may be short, so dd goes round.
copy() {
    if head -c 1 </dev/null >/dev/null 2>&1; then
        head -c "$1" >"$tl_upload"
        return
    fi
    tl_left=$1
    while [ "$tl_left" -gt 0 ]; do
        tl_before=$tl_left
        dd bs=65536 count=$((tl_left > 65536 ? tl_left / 65536 : 1)) >>"$tl_upload" 2>/dev/null || return
        tl_left=$(($1 - $(size)))
        [ "$tl_left" -lt "$tl_before" ] || return
    done
}

# SIZE SHA256: compares the upload with each that this machine has a tool for.
intact() {
    if has wc && [ "$(size)" != "$1" ]; then
        echo "$(size) of $1 bytes arrived"
        return 1
    fi
    for tl_sum in sha256sum 'shasum -a 256' sha256; do
        has "${tl_sum%% *}" || continue
        case $($tl_sum <"$tl_upload") in "$2"*) return ;; esac
        echo "its checksum is wrong"
        return 1
    done
}

# Says how an upload may be packed.
unpacks() {
    if { echo test | gzip -c | gzip -dc; } >/dev/null 2>&1; then say gzip; else say plain; fi
}

unpack() {
    tl_packed=$tl_bin/.upload.gz.$$
    mv -f "$tl_upload" "$tl_packed" && gzip -dc <"$tl_packed" >"$tl_upload"
    tl_status=$?
    rm -f "$tl_packed"
    [ "$tl_status" = 0 ] || echo "it could not be unpacked"
    return "$tl_status"
}

# SIZE SHA256 OFFER [PACKED_SIZE]: takes a binary from stdin.
receive() {
    if ! has head && ! { has dd && has wc; }; then
        echo "it needs head, or dd and wc"
        say failed
        return
    fi
    if ! { prepare && true >"$tl_upload"; }; then give_up failed; return; fi
    say ready
    # The rest of a broken upload must not be read as commands.
    if ! { copy "${4:-$1}" && { [ $# = 3 ] || unpack; } && intact "$1" "$2" && chmod 700 "$tl_upload"; }; then
        give_up failed
        exit 1
    fi
    if runs "$tl_upload"; then settle "$3"; else give_up unfit; fi
}

# OFFER: uses a towline that is on this machine already.
adopt() {
    for tl_found in "$(command -v towline)" "$HOME/.local/bin/towline" "$HOME/.cargo/bin/towline"; do
        case $tl_found in /*) ;; *) continue ;; esac
        # shellcheck disable=SC3013 # Every sh in use has -ef.
        if [ ! -x "$tl_found" ] || [ "$tl_found" -ef "$tl_bin/towline" ] || ! runs "$tl_found"; then continue; fi
        if prepare && ln -s "$tl_found" "$tl_upload"; then settle "$1"; else give_up failed; fi
        return
    done
    if [ -x "$tl_bin/towline" ] && runs "$tl_bin/towline"; then
        echo "$1" >"$tl_bin/installed"
        say installed
    else
        say unfit
    fi
}

runs() {
    tl_said=$("$1" --version 2>&1 </dev/null)
    case $tl_said in 'towline '*) return ;; esac
    printf '%s\n' "${tl_said:-it printed no version}"
    return 1
}

# OFFER: puts the upload in place, once it has accepted the folder as its home.
settle() {
    if "$tl_upload" relay home --home "$tl_home" --host "$tl_host" --machine "$tl_machine" \
        --name "$tl_name" --kind "$tl_kind" </dev/null >/dev/null &&
        rm -f "$tl_bin/installed" && mv -f "$tl_upload" "$tl_bin/towline" && echo "$1" >"$tl_bin/installed"
    then
        publish 2>/dev/null
        say installed
    else
        give_up failed
    fi
}

# Puts towline on the user's PATH, unless the name is somebody else's.
publish() {
    tl_link=$HOME/.local/bin/towline
    if [ -z "$HOME" ] || [ -e "$tl_link" ]; then return; fi
    if [ -L "$tl_link" ]; then
        case $(ls -l "$tl_link") in
            *' -> '*/towline/relays/*/bin/towline) rm -f "$tl_link" ;;
            *) return ;;
        esac
    fi
    mkdir -p "$HOME/.local/bin" && ln -s "$tl_bin/towline" "$tl_link"
}

# Says where a WSL distro has drive C, which wsl.conf can change.
drive_c() { say "$(wslpath -u "C:\\" 2>/dev/null </dev/null)"; }

# Says the SHA-256 of what is installed, if this machine has a tool for it.
checksum() { say "$({ sha256sum || shasum -a 256; } <"$tl_bin/towline" 2>/dev/null)"; }

# COMMAND [LEVEL]: a relay that this starts logs at that level.
attach() {
    [ $# = 1 ] || export TOWLINE_LOG="$2"
    PATH=$tl_path
    say attaching "$tl_home/"
    exec "$tl_bin/towline" relay "$1" --home "$tl_home" --host "$tl_host" --machine "$tl_machine" \
        --name "$tl_name" --kind "$tl_kind"
}
