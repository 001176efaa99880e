#!/bin/sh
# Tries vgpu-ctl on this machine's GPU. See README.md, or: run --help
kit=$(dirname -- "$(readlink -f -- "$0")") || exit
unset NODE_OPTIONS NODE_PATH NODE_EXTRA_CA_CERTS
if ! "$kit/runtime/bin/node" --version >/dev/null; then
  echo "vgpu-ctl: the kit's Node can't start. It needs x86-64 Linux with glibc 2.28 or later, and a folder that may hold programs." >&2
  exit 1
fi
exec "$kit/runtime/bin/node" "$kit/package/dist/cli/kit/main.js" "$@"
