#!/bin/sh
# What test/ship/guides.test.ts needs: Compose, a Jupyter kernel, Slurm, and systemd's checker.
set -eu
apt-get install --yes --quiet --no-install-recommends catatonit iproute2 systemd
tools=${VGPU_TOOLS:-$HOME/.cache/vgpu-ctl}
[ -x "$tools/guides/bin/jupyter" ] ||
  micromamba create --quiet --yes --prefix "$tools/guides" --channel conda-forge docker-compose jupyter_client ipykernel
# Unpacked, since installing it would add an account and start daemons.
sh .ci/unpack-debian.sh "$tools/slurm" 'bookworm main' \
  slurmd slurmctld slurm-client slurm-wlm-basic-plugins libhwloc15 libmunge2 liblz4-1 libnuma1
