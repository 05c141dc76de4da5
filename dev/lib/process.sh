# shellcheck shell=bash
# Ports and processes of one stack. Server NAME keeps its pid, port, log and data in $state/NAME.

: "${state:?}"

listening() { (: <>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

port_of() { cat "$state/$1/port" 2>/dev/null; }

# Prints a free port below the ephemeral range, where no outgoing connection can take it meanwhile.
free_port() {
    local top=32768 range=/proc/sys/net/ipv4/ip_local_port_range port try
    if [[ -r $range ]]; then top=$(cut -f1 "$range"); fi
    # The tests take their own ports from 20000 up.
    ((top > 11000 && top < 20000)) || top=20000
    for ((try = 0; try < 200; try++)); do
        port=$((10000 + (RANDOM * 32768 + RANDOM) % (top - 10000)))
        if ! listening "$port" && ! grep -qsx "$port" "$state"/*/port; then
            echo "$port"
            return
        fi
    done
    die "found no free port between 10000 and $top"
}

# choose_port NAME VARIABLE DEFAULT [OWNER]: records NAME's port. A recorded port stays unless
# VARIABLE names another, so that clients find a restarted server where it was.
choose_port() {
    local name=$1 variable=$2 default=$3 owner=${4:-$1} port recorded
    port=${!variable:-}
    recorded=$(port_of "$name") || true
    if [[ -n $port ]] && { [[ ! $port =~ ^(0|[1-9][0-9]{0,4})$ ]] || ((port > 65535)); }; then
        die "$variable is \"$port\": expected a port from 1 to 65535, or 0 for any free one"
    fi
    if [[ -n $recorded && ${port:-0} == 0 ]]; then port=$recorded; fi
    port=${port:-$default}

    if running "$owner"; then
        [[ $port == "$recorded" ]] ||
            die "$name already runs on port $recorded but $variable is $port: run dev/stack down, or set another WEIR_STACK_DIR"
        return
    fi
    if ((port == 0)); then
        port=$(free_port)
    elif listening "$port" || { [[ $port != "$recorded" ]] && grep -qsx "$port" "$state"/*/port; }; then
        die "port $port for $name is taken: set $variable to another port$([[ $port == "$recorded" ]] || echo ', or to 0 for any free one')"
    fi
    mkdir -p "$state/$name"
    echo "$port" >"$state/$name/port"
}

pid_of() { cat "$state/$1/pid" 2>/dev/null; }

# Every server has its own directory on its command line, which tells it from a reused pid.
running() {
    local pid command
    pid=$(pid_of "$1") || return 1
    if [[ -d /proc/self ]]; then
        command=$(tr '\0' ' ' 2>/dev/null <"/proc/$pid/cmdline") || return 1
    else
        command=$(ps -ww -o args= -p "$pid") || return 1
    fi
    [[ $command == *"$state/$1/"* ]]
}

# launch NAME COMMAND...: starts a server that outlives this script and its terminal.
launch() {
    local name=$1 try
    shift
    (
        cd "$state/$name" || exit
        ulimit -n "$(ulimit -Hn)" 2>/dev/null || true
        set -m
        nohup "$@" </dev/null >log 2>&1 9>&- &
        echo $! >pid
    )
    # Until the child has called exec, its command line is still this script's.
    for ((try = 0; try < 40; try++)); do
        if running "$name"; then return; fi
        sleep 0.05
    done
}

# fail NAME MESSAGE: exits, showing the end of NAME's log.
fail() {
    say "$1 $2; the end of $state/$1/log:"
    tail -n 30 "$state/$1/log" >&2
    exit 1
}

# await NAME: waits until NAME_answers succeeds.
await() {
    local limit=${WEIR_STACK_TIMEOUT:-120} started=$SECONDS
    until "$1_answers" >/dev/null 2>&1; do
        running "$1" || fail "$1" "exited"
        ((SECONDS - started < limit)) || fail "$1" "did not answer within $limit s (WEIR_STACK_TIMEOUT)"
        sleep 0.2
    done
}

# halt NAME SIGNAL: ends NAME, by force after 30 s, and waits until its port is free.
halt() {
    local name=$1 pid try started=$SECONDS
    if running "$name"; then
        pid=$(pid_of "$name")
        kill "-$2" "$pid" || ! running "$name" || die "cannot end $name (pid $pid)"
        while running "$name"; do
            ((SECONDS - started < 60)) || die "$name (pid $pid) does not end"
            ((SECONDS - started < 30)) || kill -KILL "$pid" 2>/dev/null || true
            sleep 0.1
        done
        # A dying process loses its command line before it closes its sockets.
        for ((try = 0; try < 50; try++)); do
            listening "$(port_of "$name")" || break
            sleep 0.1
        done
    fi
    rm -f "$state/$name/pid"
}
