#!/bin/sh
# What test/kit needs: xz, Mesa's EGL, and the Node and loaders that the kit carries.
set -eu
apt-get install --yes --quiet --no-install-recommends xz-utils libegl1 libegl-mesa0 libgl1-mesa-dri
sh scripts/toolchain.sh runtime
