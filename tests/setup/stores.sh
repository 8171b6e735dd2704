#!/usr/bin/env bash
# Redis, Valkey and PostgreSQL. Exports REDIS_SERVER, VALKEY_SERVER and POSTGRES_BIN.

# Installs a conda-forge package in $TOOLS/<folder>, unless its program is there.
stores_install() {
    local folder="$TOOLS/$1" package="$2" program="$3"
    [[ -x "$folder/bin/$program" ]] && return
    if ! command -v micromamba >/dev/null; then
        echo "The tests need $program (Redis 7.2 or later). Put it on PATH, or install micromamba." >&2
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

stores_find_redis && stores_find_postgres
