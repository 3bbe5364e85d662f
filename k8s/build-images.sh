#!/usr/bin/env bash
# Builds the Dockerfile's two images with buildah, as root. It needs no container engine and no registry: the base is
# made with debootstrap.
set -euo pipefail
cd "$(dirname "$0")/.."
version=$(cut -d '"' -f 2 service/whyserve/_version.py)
authorities=/etc/ssl/certs/ca-certificates.crt

if ! buildah inspect --type image localhost/whyserve-base >/dev/null 2>&1; then
    container=$(buildah from scratch)
    trap 'buildah rm "$container" >/dev/null' EXIT
    root=$(buildah mount "$container")
    debootstrap --variant=minbase bookworm "$root" >/dev/null
    rm -rf "$root"/var/cache/apt "$root"/var/lib/apt/lists/*
    echo "127.0.0.1 localhost" >"$root/etc/hosts"
    buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
    buildah commit --quiet "$container" localhost/whyserve-base
fi

for pair in gateway=whyserve-gateway runner=whyserve; do
    buildah bud --isolation chroot --pull-never --layers --target "${pair%=*}" --tag "${pair#*=}:$version" \
        --build-arg BASE=localhost/whyserve-base \
        --volume "$authorities:/run/authorities.crt:ro" --build-arg PIP_CERT=/run/authorities.crt .
done
