# shellcheck shell=bash
# Helpers that the scripts in dev/ share.

cache=${WEIR_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/weir}
[[ $cache == /* ]] || cache=$PWD/$cache

say() { printf 'dev/%s: %s\n' "${0##*/}" "$*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }

# Prints a checksum of stdin. A cache entry's name includes the checksum of what defines it, so a
# new version is installed afresh.
digest() { cksum | cut -d' ' -f1; }

# lock FD: waits for an exclusive lock on the file open as FD.
lock() { if have flock; then flock "$1"; fi; }
