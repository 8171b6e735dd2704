#!/usr/bin/env bash
# Redis, Valkey, PostgreSQL, PgBouncer, SeaweedFS and nginx. Exports REDIS_SERVER, VALKEY_SERVER, POSTGRES_BIN,
# PGBOUNCER, WEED and NGINX.

# Installs a conda-forge package in $TOOLS/<folder>, unless its program is there.
stores_install() {
    local folder="$TOOLS/$1" package="$2" program="$3"
    [[ -x "$folder/bin/$program" ]] && return
    if ! command -v micromamba >/dev/null; then
        echo "The tests need $program (of Redis, 7.2 or later). Put it on PATH, or install micromamba." >&2
        return 1
    fi
    echo "Installing $package from conda-forge in $folder"
    micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "$package"
}

stores_find_redis() {
    # Acknowledgement by disk came with 7.2.
    if redis-server --version 2>/dev/null | grep -Eq ' v=(7\.[2-9]|[89]\.|[1-9][0-9])'; then
        REDIS_SERVER="$(command -v redis-server)"
    else
        stores_install redis redis-server redis-server || return
        REDIS_SERVER="$TOOLS/redis/bin/redis-server"
    fi
    if ! VALKEY_SERVER="$(command -v valkey-server)"; then
        stores_install valkey valkey-server valkey-server || return
        VALKEY_SERVER="$TOOLS/valkey/bin/valkey-server"
    fi
    export REDIS_SERVER VALKEY_SERVER
}

stores_find_postgres() {
    local initdb
    for initdb in "$(command -v initdb)" /usr/lib/postgresql/*/bin/initdb; do
        [[ -x "$initdb" ]] && break
    done
    if [[ ! -x "$initdb" ]]; then
        stores_install postgresql postgresql initdb || return
        initdb="$TOOLS/postgresql/bin/initdb"
    fi
    POSTGRES_BIN="$(dirname "$(realpath "$initdb")")"
    export POSTGRES_BIN
}

# For a server such as PgBouncer, which conda-forge lacks. Debian's package is unpacked with the
# libraries that the machine lacks, since installing it would also start a service.
stores_unpack() {
    local folder="$1" program="$2" package
    if ! command -v apt-get >/dev/null; then
        echo "The tests need $program. Put it on PATH." >&2
        return 1
    fi
    echo "Unpacking $program from Debian in $folder"
    mkdir -p "$folder/packages/partial" "$folder/lists/partial"
    local apt=(apt-get -qq -o Debug::NoLocking=1 -o APT::Sandbox::User=root -o "Dir::State::lists=$folder/lists"
        -o "Dir::Cache=$folder" -o Dir::Cache::archives=packages)
    "${apt[@]}" update || return
    "${apt[@]}" install --download-only --reinstall --no-install-recommends --yes "$program" || return
    for package in "$folder"/packages/*.deb; do
        dpkg-deb --extract "$package" "$folder" || return
    done
    rm -rf "$folder/packages" "$folder/lists" "$folder"/*.bin
    cat >"$folder/$program" <<'LAUNCHER'
#!/bin/sh
folder=$(dirname "$0")
LD_LIBRARY_PATH="$folder/usr/lib/$(uname -m)-linux-gnu" exec "$folder/usr/sbin/$(basename "$0")" "$@"
LAUNCHER
    chmod +x "$folder/$program"
}

stores_find_pgbouncer() {
    if ! PGBOUNCER="$(command -v pgbouncer)"; then
        PGBOUNCER="$TOOLS/pgbouncer/pgbouncer"
        [[ -x "$PGBOUNCER" ]] || stores_unpack "$TOOLS/pgbouncer" pgbouncer || return
    fi
    export PGBOUNCER
}

stores_find_nginx() {
    if ! NGINX="$(command -v nginx)"; then
        NGINX="$TOOLS/nginx/nginx"
        [[ -x "$NGINX" ]] || stores_unpack "$TOOLS/nginx" nginx || return
    fi
    export NGINX
}

stores_find_seaweedfs() {
    if ! WEED="$(command -v weed)"; then
        stores_install seaweedfs seaweedfs weed || return
        WEED="$TOOLS/seaweedfs/bin/weed"
    fi
    export WEED
}

stores_find_redis && stores_find_postgres && stores_find_pgbouncer && stores_find_seaweedfs && stores_find_nginx
