#!/bin/sh
# OpenSSH, for the logins of test/ship. It is only unpacked, since its package would add an account and a service.
set -eu
apt-get install --yes --quiet --no-install-recommends debian-archive-keyring \
  libaudit1 libgssapi-krb5-2 libpam0g libssl3 libsystemd0 libwrap0
sh .ci/unpack-debian.sh "${VGPU_TOOLS:-$HOME/.cache/vgpu-ctl}/ssh" 'bookworm main' openssh-server openssh-client
