#!/bin/sh
# What test/vulkan and test/exec need: two loaders, two software drivers, the validation layer, Mesa's EGL, an
# OpenCL loader, and glibc 2.31.
set -eu
apt-get install --yes --quiet --no-install-recommends \
  libvulkan-dev mesa-vulkan-drivers vulkan-tools vulkan-validationlayers python3 debian-archive-keyring \
  libegl-mesa0 libgl1-mesa-dri libglvnd-dev libglvnd-core-dev ocl-icd-libopencl1

tools=${VGPU_TOOLS:-$HOME/.cache/vgpu-ctl}
[ -e "$tools/vulkan/lib/libvulkan_lvp.so" ] ||
  micromamba create --quiet --yes --prefix "$tools/vulkan" --channel conda-forge \
    'mesa-lavapipe>=26' 'libvulkan-loader>=1.4' libvulkan-headers
# The version that Isaac Sim bundles. Unlike Debian 12's build of it, this one runs on an older glibc.
[ -e "$tools/vulkan-1.3.239/lib/libvulkan.so.1" ] ||
  micromamba create --quiet --yes --prefix "$tools/vulkan-1.3.239" --channel conda-forge libvulkan-loader=1.3.239

# Debian 11 has Ubuntu 20.04's glibc.
sh .ci/unpack-debian.sh "$tools/glibc-2.31" 'bullseye main' libc6 bash libtinfo6 dash coreutils
