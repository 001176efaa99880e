#!/bin/bash
# Takes the place of the start-up script of HAMi's DRA driver, whose image is sure to have bash, but not /bin/sh.
set -eu
# The driver mounts this folder into pods, and leaves it to its script to make it.
mkdir -p /tmp/vgpulock
chmod 777 /tmp/vgpulock
exec /bin/bash /k8s-vgpu/bin/vgpu-init.sh "$@"
