# shellcheck shell=bash
# Installs the suite's peers and linters, and puts them on PATH. To be sourced, as root, on Debian.

interop=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
peers=${TRANSOM_INTEROP_PEERS:-${XDG_CACHE_HOME:-$HOME/.cache}/transom-interop}

# Installs those of the named Debian packages that are missing.
install_packages() {
    local package missing=()
    for package; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    apt-get -qq update
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${missing[@]}"
}

# Runs a command unless it has succeeded before with the same arguments and standard input.
once() {
    local stamp
    stamp=$peers/done/$({ echo "$*" && cat; } | sha256sum | cut -c1-16)
    [ ! -e "$stamp" ] || return 0
    echo "$peers: $*" >&2
    "$@"
    touch "$stamp"
}

# Installing a daemon would start it, now or at the next boot. So these are only unpacked, together
# with whatever they need that the system lacks.
unpack_daemons() {
    local deb
    mkdir -p "$peers/debs/partial"
    apt-get -qq update
    apt-get -qq install --download-only --reinstall --no-install-recommends \
        -o Dir::Cache::archives="$peers/debs" -o APT::Sandbox::User=root "$@"
    for deb in "$peers"/debs/*.deb; do
        dpkg-deb --extract "$deb" "$peers/root"
    done
}

# The server and psql, of the version that this Debian has.
unpack_postgresql() {
    local version
    apt-get -qq update
    version=$(apt-cache depends postgresql | sed -n 's/.*Depends: postgresql-\([0-9]*\)$/\1/p')
    unpack_daemons "postgresql-$version" "postgresql-client-$version"
}

install_python_peers() {
    python3 -m venv "$peers/venv"
    "$peers/venv/bin/pip" install --quiet --requirement "$interop/requirements.txt"
}

install_node_peers() {
    mkdir -p "$peers/node"
    cp "$interop"/package{,-lock}.json "$peers/node"
    npm ci --prefix "$peers/node" --ignore-scripts --no-audit --no-fund --loglevel error
}

# Installs a program from conda-forge, given its name and version, into a folder of its own.
install_conda_peer() {
    micromamba create --quiet --yes --override-channels --channel conda-forge \
        --prefix "$peers/conda/$1" "$1=$2"
}

# Flink's own Python packages hold the whole distribution: the scripts in one, the jars in the other.
unpack_flink() {
    rm -rf "$peers/flink"
    python3 -m venv "$peers/flink/venv"
    "$peers/flink/venv/bin/pip" install --quiet --no-deps --no-compile --target "$peers/flink" \
        "apache-flink==$1" "apache-flink-libraries==$1"
}

# Installs Flink and Java, and sets FLINK_HOME.
install_flink() {
    mkdir -p "$peers/done"
    {
        flock 9
        install_packages python3-venv
        command -v javac >/dev/null || install_packages default-jdk-headless
        once unpack_flink 2.3.0 </dev/null
    } 9>"$peers/lock"
    export FLINK_HOME=$peers/flink/pyflink
}

install_peers() {
    mkdir -p "$peers/done"
    {
        flock 9
        install_packages faketime ffmpeg socat tshark
        once install_conda_peer mediamtx 1.17.1 </dev/null
        install_packages chromium curl iproute2 libcoap3-bin openssl python3-venv
        once unpack_daemons avahi-daemon mosquitto </dev/null
        once unpack_daemons mosquitto-clients </dev/null
        once unpack_postgresql </dev/null
        once unpack_daemons lighttpd </dev/null
        once unpack_daemons influxdb </dev/null
        once unpack_daemons knxd </dev/null
        once install_conda_peer ntfy 2.21.0 </dev/null
        once install_python_peers <"$interop/requirements.txt"
        command -v npm >/dev/null || install_packages npm
        once install_node_peers <"$interop/package-lock.json"
    } 9>"$peers/lock"
    install_flink
    ln -sfn "$peers/node/node_modules" "$interop/node_modules"
    export PATH=$peers/venv/bin:$peers/node/node_modules/.bin:$PATH TRANSOM_INTEROP_PEERS=$peers
}
