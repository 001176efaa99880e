#!/bin/sh
# What test/matrix runs: other runtimes and C libraries, allocators, a debugger, preloaded tools, and a display.
set -eu
apt-get install --yes --quiet --no-install-recommends python3 default-jdk-headless golang-go musl-tools gdb parallel \
  clang-14 libclang-rt-14-dev \
  libjemalloc2 libtcmalloc-minimal4 libmimalloc2.0 libeatmydata1 mangohud vkbasalt xvfb libgl-dev libglx-mesa0
