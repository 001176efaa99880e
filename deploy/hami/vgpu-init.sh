#!/bin/sh
# `vgpu-init.sh FOLDER`: HAMi's chart runs this at every start of the device plugin, to fill the host's folder.
# Pods have those files mapped, so each is replaced by a rename: a running process keeps the one that it opened.
set -eu
host=${1:?usage: vgpu-init.sh FOLDER}
host=${host%/}
stock=/k8s-vgpu/lib/nvidia
library=/k8s-vgpu/lib/vgpu-ctl/libvgpu.so

mkdir -p "$host"
stage=$(mktemp -d "$host/.vgpu-init.XXXXXX")
trap 'rm -rf "$stage"' EXIT

place() {
  ! cmp -s "$1" "$host/$2" || return 0
  cp "$1" "$stage/next"
  chmod 755 "$stage/next"
  sync "$stage/next"
  mv -fT "$stage/next" "$host/$2"
  echo "Installed $host/$2"
}

# The chart mounts the node's /tmp here, and the plugin mounts this folder into every pod.
ignore=/tmp/vgpulock/ignore-task-priority
if [ "${VGPU_IGNORE_TASK_PRIORITY:-}" = true ]; then
  [ -d /tmp/vgpulock ] || mkdir -m 777 /tmp/vgpulock
  # Pods can write in that folder: what one has put under this name is neither followed nor in the way.
  [ ! -d "$ignore" ] || rm -rf "$ignore"
  mv -fT "$(mktemp /tmp/.vgpu-init.XXXXXX)" "$ignore"
else
  rm -rf "$ignore"
fi

# The plugin mounts libvgpu.so.<its version> if that exists, and else libvgpu.so.
place "$library" libvgpu.so
for file in "$stock"/*; do
  name=${file##*/}
  case $name in
  libvgpu.so*) place "$library" "$name" ;;
  ld.so.preload) ;;
  *) [ ! -f "$file" ] || place "$file" "$name" ;;
  esac
done

echo "$host/libvgpu.so" >"$stage/preload"
place "$stage/preload" ld.so.preload
