# shellcheck shell=sh disable=SC2154
# An agent that speaks as Pi does. Each turn does all of its task again, so that any turn can be its first.
name=$(basename "$PWD" | grep -o 't[0-9][0-9]*' | head -n 1)
number=${name#t}

work() {
    mkdir -p out && echo "$name" >"out/$name" && echo "$secret" >"$name.env" || return
    # One task in three changes a file that others change too.
    if [ $((number % 3)) = 0 ]; then
        lines=$(grep '^t' shared; echo "$name") && echo "$lines" | sort -u >"$name.new.env" &&
            mv "$name.new.env" shared || return
    fi
    [ ! -e "$world/strays-$name" ] || echo stray >out/other
    sleep $((number % 4))
    # One in four first has a report refused by its check.
    if [ $((number % 4)) = 1 ] && [ ! -e "$name.tried.env" ] && [ ! -e "$world/strays-$name" ]; then
        touch broken "$name.tried.env" && report succeeded
    fi
    rm -f broken
}

report() {
    towline send --type worker_done --outcome "$1" --subject "$name" >&2
}

read -r _
echo '{"type":"response","command":"get_state","data":{"sessionId":"s1"}}'
while read -r line; do
    case $line in *'"type":"prompt"'*) ;; *) continue ;; esac
    echo '{"type":"message_end","message":{"role":"user"}}'
    if [ -e "$world/spent-${HOME##*/}" ]; then
        echo '{"type":"message_end","message":{"role":"assistant","stopReason":"error","errorMessage":"429 Later"}}'
    elif [ -e "$world/fails-$name" ]; then
        report failed
    else
        work </dev/null && report succeeded
        echo '{"type":"message_end","message":{"role":"assistant","content":"Done"}}'
    fi
    echo '{"type":"agent_settled"}'
done
