#!/bin/sh
# What test/programs runs: other people's CUDA, Vulkan, MPI and NVML programs.
set -eu
apt-get install --yes --quiet --no-install-recommends openmpi-bin iproute2 tmux libncursesw6 debian-archive-keyring

tools=${VGPU_TOOLS:-$HOME/.cache/vgpu-ctl}
conda() { micromamba "$@" --quiet --yes --channel conda-forge; }

[ -x "$tools/ffmpeg/bin/ffmpeg" ] || conda create --prefix "$tools/ffmpeg" ffmpeg=9.0

if [ ! -d "$tools/python/lib/python3.11/site-packages/cuda/core" ]; then
  conda create --prefix "$tools/python" python=3.11 numpy=2 nvidia-ml-py=13.595 gpustat=1.1.1 wgpu-py=0.31
  # Without their dependencies, which are NVIDIA's closed compilers and need NVIDIA's hardware.
  conda install --prefix "$tools/python" --no-deps cuda-bindings=13.2 cuda-core=0.6 cuda-pathfinder=1.4
fi

# nvtop is in Debian's contrib section, which a plain system lacks.
sh .ci/unpack-debian.sh "$tools/nvtop" 'bookworm contrib' nvtop
