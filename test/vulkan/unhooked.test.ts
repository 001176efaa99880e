// A process whose memory no hook sees, under OpenGL, OpenCL or with the Vulkan hooks off, is charged NVML's figure.
import { copyFileSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, type TestContext, test } from 'vitest';
import { openEgl, startGl } from '../../lib/diagnostics/repro/egl';
import { type Caller, Cuda } from '../../lib/harness/agent';
import type { MachineOptions } from '../../lib/harness/simulator';
import { compile, SHARED } from '../exec/fixtures';
import { type Env, eventually, expectRoom, GiB, granted, limited, type Machine, MiB } from '../support';
import { CONTEXT, DEVICE, needs, startVulkan, workstation, workstationDriver } from './support';

const RTLD_NOW_DEEPBIND = 0xa;
const LIMIT = CONTEXT + GiB;
/** What fixtures/egl_nvidia.c takes for a context. */
const GL_CONTEXT = 32 * MiB;

function twoCards(t: TestContext, options?: MachineOptions): Machine {
  needs(t, '/usr/share/glvnd/egl_vendor.d/50_mesa.json', '/usr/include/glvnd/libeglabi.h');
  return workstation(t, options).m;
}

/** What puts a program on an EGL driver that takes memory from a card, as NVIDIA's does. */
function onCard(m: Machine, card: number): Env {
  const manifest = join(m.home, 'egl.json');
  const ICD = { library_path: compile('vulkan/fixtures/egl_nvidia.c', SHARED) };
  writeFileSync(manifest, JSON.stringify({ file_format_version: '1.0.0', ICD }));
  return {
    ...limited(LIMIT),
    __EGL_VENDOR_LIBRARY_FILENAMES: manifest,
    EGL_CARD: `${card}`,
    EGL_UUID: `${0xa0 + card}`,
  };
}

/** Mesa draws in host memory, so the simulator is told to give up the card's. */
const takeTextures = (caller: Caller, card: number, bytes: number) =>
  new Cuda(caller).must('vgpuSimHiddenMemory', card, bytes, 1);

/** A CUDA program of the same group comes to be granted this much of the card, and no more. */
async function expectLeft(m: Machine, card: number, bytes: number): Promise<void> {
  const { cuda, agent } = await m.start({ ...limited(LIMIT), CUDA_VISIBLE_DEVICES: `${card}` });
  await eventually(async () => (await cuda.memoryInfo()).free / MiB).toBe(bytes / MiB);
  await expectRoom(cuda, bytes);
  await agent.stop();
}

const threads = (pid: number) => readdirSync(`/proc/${pid}/task`).length;

describe("on Mesa's EGL", () => {
  test('a process is charged on the card that it uses, as it grows and shrinks, until it dies', async (t) => {
    const m = twoCards(t);
    const { agent, stderr } = m.spawn(LIMIT);
    await startGl(agent);
    await takeTextures(agent, 1, 600 * MiB);
    await expectLeft(m, 1, 424 * MiB);
    expect(await m.peak(1)).toBe(LIMIT);
    await expectLeft(m, 0, GiB);
    await takeTextures(agent, 1, -400 * MiB);
    await expectLeft(m, 1, 824 * MiB);
    expect(stderr()).toBe('');
    await agent.kill();
    await expectLeft(m, 1, GiB);
  });

  test('so is one that opens EGL with RTLD_DEEPBIND', async (t) => {
    const m = twoCards(t);
    const { agent } = m.spawn(LIMIT);
    await agent.dlopen('libEGL.so.1', RTLD_NOW_DEEPBIND);
    await startGl(agent);
    await takeTextures(agent, 0, 600 * MiB);
    await expectLeft(m, 0, 424 * MiB);
  });

  test('a child that is forked after EGL was loaded is charged for itself', async (t) => {
    const m = twoCards(t);
    const { agent } = m.spawn(LIMIT, { forks: 1 });
    await (await openEgl(agent))('eglQueryString', null, 0x3055);
    const { caller } = await agent.fork();
    await startGl(caller);
    await takeTextures(caller, 0, 600 * MiB);
    await expectLeft(m, 0, 424 * MiB);
  });

  test('a process that loads EGL and makes no context gets no ledger, thread or NVML', async (t) => {
    const m = twoCards(t);
    const starts = m.fault({ call: 'nvmlInit_v2', action: 'count', times: 0 });
    const { agent } = m.spawn(LIMIT);
    await agent.call('getpid');
    const before = threads(agent.pid);
    await (await openEgl(agent))('eglQueryString', null, 0x3055);
    expect([m.ledgers(), threads(agent.pid), starts().seen]).toEqual([[], before, 0]);
    await startGl(agent);
    expect([m.ledgers().length > 0, starts().seen]).toEqual([true, 1]);
  });

  test('on a machine with no NVIDIA driver it draws, and the shim does nothing', async (t) => {
    const m = twoCards(t);
    const { agent, stderr } = m.spawn({ ...limited(LIMIT), LD_LIBRARY_PATH: undefined });
    await startGl(agent);
    expect([m.ledgers(), stderr()]).toEqual([[], '']);
  });

  test('a neighbour that starts meanwhile is not taken for a process that draws in software', async (t) => {
    const m = twoCards(t, { nvmlPids: 'host' });
    const program = m.spawn(LIMIT);
    await startGl(program.agent, undefined, () => takeTextures(m.bare().agent, 0, 2 * GiB));
    await m.tick(program);
    await expectLeft(m, 0, GiB);
  });
});

test('no context is made on a denied card, or under a limit that can’t be read', async (t) => {
  const m = twoCards(t);
  for (const [limit, cause] of [
    ['deny', 'refused'],
    ['lots', 'CUDA_DEVICE_MEMORY_LIMIT_1'],
  ]) {
    const { agent, stderr } = m.spawn({ ...onCard(m, 1), CUDA_DEVICE_MEMORY_LIMIT_1: limit });
    await expect(startGl(agent)).rejects.toThrow('eglCreateContext failed with error 0x3003');
    expect(stderr()).toContain(cause);
  }
  expect(await m.peak(1)).toBe(0);
  await startGl(m.spawn({ ...onCard(m, 0), CUDA_DEVICE_MEMORY_LIMIT_1: 'deny' }).agent);
});

test("with the host's PIDs and no word of its card, a neighbour on another is not taken for the process", async (t) => {
  const m = twoCards(t, { nvmlPids: 'host' });
  const program = m.spawn({ ...onCard(m, 1), EGL_UUID: undefined });
  await startGl(program.agent, undefined, () => takeTextures(m.bare().agent, 0, 2 * GiB));
  await m.tick(program);
  await expectLeft(m, 0, GiB);
});

test('a process that NVML lists late gives up the neighbour that it had taken for itself', async (t) => {
  const m = twoCards(t);
  const { agent } = m.spawn({ ...onCard(m, 1), EGL_LISTED_LATE: '1' });
  await startGl(agent, undefined, () => takeTextures(m.bare().agent, 1, 100 * MiB));
  await takeTextures(agent, 1, 600 * MiB);
  await expectLeft(m, 1, 424 * MiB);
});

test('a process that uses only OpenCL is charged', async (t) => {
  needs(t, '/usr/share/doc/ocl-icd-libopencl1');
  const m = twoCards(t);
  const OCL_ICD_VENDORS = join(m.home, 'libnvidia-opencl.so');
  copyFileSync(compile('vulkan/fixtures/opencl_nvidia.c', SHARED), OCL_ICD_VENDORS);
  const { agent, cuda } = m.spawn({ ...limited(LIMIT), OCL_ICD_VENDORS });
  await agent.call(
    await agent.dlsym(await agent.dlopen('libOpenCL.so.1'), 'clGetPlatformIDs'),
    0,
    null,
    Buffer.alloc(4),
  );
  await cuda.must('vgpuSimHiddenMemory', 1, 600 * MiB, 0);
  await expectLeft(m, 1, 424 * MiB);
});

describe.for(['own', 'host'] as const)('where NVML shows %s PIDs', (nvmlPids) => {
  test('a context is charged as it is made, and textures later, but not the desktop', async (t) => {
    const m = twoCards(t, { nvmlPids });
    await takeTextures(m.bare().agent, 1, 2 * GiB);
    const { agent } = m.spawn({ ...onCard(m, 1), EGL_UUID: undefined });
    const sibling = await m.start({ ...limited(LIMIT), CUDA_VISIBLE_DEVICES: '1' });
    await startGl(agent);
    await expectRoom(sibling.cuda, GiB - GL_CONTEXT);
    await sibling.agent.stop();
    await takeTextures(agent, 1, 600 * MiB);
    await expectLeft(m, 1, 424 * MiB - GL_CONTEXT);
    expect(await m.peak(1)).toBe(2 * GiB + LIMIT);

    await takeTextures(agent, 0, 100 * MiB);
    await expectLeft(m, 0, 924 * MiB);
  });

  test.for([0, 1])('a neighbour that starts meanwhile on card %i is never charged to the group', async (card, t) => {
    const m = twoCards(t, { nvmlPids });
    const program = m.spawn(onCard(m, 1));
    await startGl(program.agent, undefined, () => takeTextures(m.bare().agent, card, 2 * GiB));
    await m.tick(program);
    await expectLeft(m, 0, GiB);
    await expectLeft(m, 1, GiB - GL_CONTEXT);
  });

  test('CUDA that starts later in the same process shares the charge', async (t) => {
    const m = twoCards(t, { nvmlPids });
    const { agent, cuda } = m.spawn(onCard(m, 0));
    await startGl(agent);
    await takeTextures(agent, 0, 200 * MiB);
    await cuda.start();
    await granted(cuda.alloc(100 * MiB));
    await expectRoom(cuda, 724 * MiB - GL_CONTEXT);
    expect(await m.peak()).toBe(LIMIT);
  });

  test('Vulkan with the hooks off is charged, and never refused', async (t) => {
    const { m } = workstation(t, { nvmlPids });
    const ICD = { library_path: join(m.home, 'libGLX_nvidia.so.0'), api_version: '1.3.0' };
    copyFileSync(workstationDriver(), ICD.library_path);
    const driver = { VK_ICD_FILENAMES: join(m.home, 'nvidia.json') };
    writeFileSync(driver.VK_ICD_FILENAMES, JSON.stringify({ file_format_version: '1.0.0', ICD }));
    const { vulkan } = await startVulkan(t, { m, driver }, { ...limited(LIMIT), VGPU_DISABLE_VULKAN: '1' });
    await vulkan.open({ id: 1 });
    await granted(vulkan.alloc(600 * MiB));
    await expectLeft(m, 1, 424 * MiB - DEVICE);
    await granted(vulkan.alloc(2 * GiB));
  });
});
