# A server that is sure of 8 GiB, beside a notebook that may take up to 12 GiB of the rest (docs/compose.md).
x-gpu: &gpu
  deploy:
    resources:
      reservations:
        devices:
          - { driver: nvidia, count: all, capabilities: [gpu] }

# Through this folder the containers learn of each other, and of the host's jobs. It must be writable by all.
x-machine: &machine
  type: bind
  source: ${VGPU_MACHINE_DIR:-/dev/shm/vgpu-machine}
  target: /run/vgpu-machine
  bind: { create_host_path: false }

services:
  server:
    <<: *gpu
    image: ${SERVER_IMAGE:?name an image that has vgpu-ctl}
    command: [vgpu-ctl, run, --reserve, 8GiB, --priority, high, --, python, serve.py]
    init: true
    environment:
      VGPU_MACHINE_DIR: /run/vgpu-machine
    volumes:
      - *machine

  notebook:
    <<: *gpu
    image: ${NOTEBOOK_IMAGE:?name any image}
    environment:
      LD_PRELOAD: /opt/vgpu/libvgpu.so
      CUDA_DEVICE_MEMORY_LIMIT: 12GiB
      VGPU_MACHINE_DIR: /run/vgpu-machine
    volumes:
      - *machine
      - ./vgpu:/opt/vgpu:ro # vgpu-ctl install ./vgpu
