# shellcheck shell=bash
# What the checks of installation share. To be sourced, as root, on Debian.

project=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
roots=${TRANSOM_ROOTS:-${XDG_CACHE_HOME:-$HOME/.cache}/transom-roots}

# shellcheck source=tests/interop/install.sh
source "$project/tests/interop/install.sh"

# debian_root NAME PACKAGE…: makes $roots/NAME, the least that is Debian with those packages.
debian_root() {
    local root=$roots/$1 IFS=,
    shift
    [ ! -d "$root" ] || return 0
    install_packages debootstrap
    rm -rf "$root.partial"
    mkdir -p "$roots"
    # shellcheck source=/dev/null
    debootstrap --variant=minbase --include="$*" \
        "$(source /etc/os-release && echo "$VERSION_CODENAME")" "$root.partial" >/dev/null
    mv "$root.partial" "$root"
}

# Runs a command in a network that has only loopback, so that mDNS reaches nothing else.
isolated() {
    unshare --net sh -c 'ip link set lo up multicast on && ip route add 224.0.0.0/4 dev lo &&
        exec "$@"' isolated "$@"
}
