#!/bin/sh
# What test/ship needs: the release toolchain, an emulator, a container runtime, an API server, actionlint, and the
# Node that a release is published with.
set -eu
apt-get install --yes --quiet --no-install-recommends binutils busybox patchelf podman qemu-user-static runc
sh scripts/toolchain.sh

deploy=${VGPU_TOOLS:-$HOME/.cache/vgpu-ctl}/deploy
[ -x "$deploy/bin/kube-apiserver" ] ||
  micromamba create --quiet --yes --prefix "$deploy" --channel conda-forge \
    kubernetes-server=1.34 kubernetes-client=1.34 etcd actionlint

publishing=${VGPU_TOOLS:-$HOME/.cache/vgpu-ctl}/publishing
[ -x "$publishing/bin/npm" ] || micromamba create --quiet --yes --prefix "$publishing" --channel conda-forge nodejs=24
