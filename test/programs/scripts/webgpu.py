"""webgpu.py TASK: a wgpu program that reports what it computed, and what it was given."""

import hashlib
import json
import sys

import numpy
import wgpu
from wgpu.backends.wgpu_native.extras import set_instance_extras

MiB = 1 << 20
Usage = wgpu.BufferUsage
set_instance_extras(backends=["Vulkan"])
device = wgpu.gpu.request_adapter_sync().request_device_sync()

SQUARES = """
@group(0) @binding(0) var<storage, read_write> numbers: array<u32>;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3<u32>) {
  numbers[id.x] = numbers[id.x] * numbers[id.x] + 1u;
}"""

TRIANGLE = """
@vertex fn corner(@builtin(vertex_index) i: u32) -> @builtin(position) vec4<f32> {
  return vec4(f32(i) - 1.0, f32(i & 1u) * 2.0 - 1.0, 0.0, 1.0);
}
@fragment fn shade(@builtin(position) at: vec4<f32>) -> @location(0) vec4<f32> {
  return vec4(at.xy / 512.0, 0.5, 1.0);
}"""


def compute():
    """Whether a shader gives what NumPy gives."""
    numbers = numpy.arange(1 << 20, dtype=numpy.uint32)
    buffer = device.create_buffer_with_data(data=numbers, usage=Usage.STORAGE | Usage.COPY_SRC)
    stage = {"module": device.create_shader_module(code=SQUARES), "entry_point": "main"}
    pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
    entries = [{"binding": 0, "resource": {"buffer": buffer}}]
    encoder = device.create_command_encoder()
    work = encoder.begin_compute_pass()
    work.set_pipeline(pipeline)
    work.set_bind_group(0, device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries))
    work.dispatch_workgroups(len(numbers) // 64)
    work.end()
    device.queue.submit([encoder.finish()])
    return bytes(device.queue.read_buffer(buffer)) == (numbers * numbers + 1).tobytes()


def texture(side):
    usage = wgpu.TextureUsage.RENDER_ATTACHMENT | wgpu.TextureUsage.COPY_SRC
    return device.create_texture(size=(side, side, 1), format="rgba8unorm", usage=usage)


def render():
    """The checksum of a triangle's picture, and how many of its pixels are covered."""
    target, module = texture(512), device.create_shader_module(code=TRIANGLE)
    pipeline = device.create_render_pipeline(
        layout="auto",
        vertex={"module": module, "entry_point": "corner"},
        fragment={"module": module, "entry_point": "shade", "targets": [{"format": target.format}]},
    )
    encoder = device.create_command_encoder()
    attachment = {"view": target.create_view(), "load_op": "clear", "store_op": "store", "clear_value": (0, 0, 0, 0)}
    work = encoder.begin_render_pass(color_attachments=[attachment])
    work.set_pipeline(pipeline)
    work.draw(3)
    work.end()
    device.queue.submit([encoder.finish()])
    pixels = bytes(device.queue.read_texture({"texture": target}, {"bytes_per_row": 512 * 4}, target.size))
    return {"checksum": hashlib.sha256(pixels).hexdigest(), "covered": pixels[3::4].count(255)}


def overflows(make):
    """Makes objects of 64 MiB until one is refused, destroys them, and then computes."""
    held, error = [], None
    try:
        while len(held) < 16:
            held.append(make())
    except wgpu.GPUError as refusal:
        error = f"{type(refusal).__name__}: {refusal.message.splitlines()[-1].strip()}"
    for each in held:
        each.destroy()
    return {"made": len(held), "error": error, "computes": compute()}


TASKS = {
    "fits": lambda: {"computes": compute(), **render()},
    "buffers": lambda: overflows(lambda: device.create_buffer(size=64 * MiB, usage=Usage.STORAGE)),
    "textures": lambda: overflows(lambda: texture(4096)),
}
print(json.dumps(TASKS[sys.argv[1]]()))
