#!/usr/bin/env bash
# Builds deploy/Dockerfile with no container engine and no image registry. Run it as root, with
# Debian's buildah and debootstrap. A Debian tree with Python 3.11 stands in for the base image.
set -euo pipefail
cd "$(dirname "$0")/.."
tag=${1:?usage: build-image.sh TAG}
export BUILDAH_ISOLATION=chroot STORAGE_DRIVER=vfs
base=localhost/hubq-base

if ! buildah inspect --type image "$base" >/dev/null 2>&1; then
  tree=$(mktemp -d)
  trap 'rm -rf --one-file-system "$tree"' EXIT
  debootstrap --variant=minbase --include=python3-venv,python-is-python3,ca-certificates bookworm "$tree"
  rm -rf "$tree"/var/cache/apt/archives/*.deb "$tree"/var/lib/apt/lists/*
  container=$(buildah from scratch)
  buildah add --quiet "$container" "$tree" /
  buildah config --env PATH=/usr/local/bin:/usr/bin:/bin "$container"
  buildah commit --quiet --rm "$container" "$base"
fi

# For the build alone, pip trusts what this machine trusts.
buildah build --pull-never --build-arg "BASE=$base" --volume /etc/ssl/certs:/etc/ssl/certs:ro \
  --file deploy/Dockerfile --tag "$tag" .
