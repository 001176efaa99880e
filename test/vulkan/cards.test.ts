// The layer on a stand-in for a workstation's driver: several cards, several heaps, device groups, a full card.
import { describe, expect, type TestContext, test } from 'vitest';
import { eventually, expectRoom, GiB, granted, KiB, limited, MiB } from '../support';
import {
  BOTH_LOADERS,
  CONTEXT,
  DEVICE,
  How,
  INITIALIZATION_FAILED,
  INTEGRATED,
  OUT_OF_DEVICE_MEMORY,
  startVulkan,
  Vulkan,
  workstation,
} from './support';

const HOST = { type: 1 };
const BAR = { type: 2 };
const HOST_HEAP = { size: 32 * GiB, budget: 32 * GiB, usage: 0 };
const LIMIT = DEVICE + GiB;

describe('heaps', () => {
  test("the BAR heap is the card's memory, and the host's heap is not", async (t) => {
    const { vulkan } = await startVulkan(t, workstation(t), LIMIT);
    await vulkan.open();
    await granted(vulkan.alloc(4 * GiB, HOST));
    await granted(vulkan.alloc(124 * MiB, BAR));
    await vulkan.expectRoom(900 * MiB);
    await granted(vulkan.alloc(800 * MiB));
    expect((await vulkan.alloc(102 * MiB, BAR)).status).toBe(OUT_OF_DEVICE_MEMORY);
    expect(await vulkan.heaps()).toEqual([
      { size: LIMIT, budget: LIMIT, usage: LIMIT - 100 * MiB },
      HOST_HEAP,
      { size: 256 * MiB, budget: 256 * MiB, usage: 156 * MiB },
    ]);
  });

  test("with no limit, or with control disabled, they are the driver's", async (t) => {
    const rig = workstation(t);
    const own = await (await startVulkan(t, rig, { LD_PRELOAD: undefined })).vulkan.heaps();
    for (const env of [{}, { ...limited(GiB), CUDA_DISABLE_CONTROL: 'true' }]) {
      const { vulkan, agent } = await startVulkan(t, rig, env);
      expect(await vulkan.heaps()).toEqual(own);
      await vulkan.open();
      await granted(vulkan.alloc(4 * GiB));
      await agent.stop();
    }
  });

  test("a limit above the card shows the card, and a neighbour's use leaves less free", async (t) => {
    const rig = workstation(t);
    const neighbour = await startVulkan(t, rig, { LD_PRELOAD: undefined });
    await neighbour.vulkan.open();
    await granted(neighbour.vulkan.alloc(8 * GiB - DEVICE - 200 * MiB));
    const { vulkan } = await startVulkan(t, rig, 20 * GiB);
    expect((await vulkan.heaps())[0]).toEqual({ size: 8 * GiB, budget: 8 * GiB, usage: 8 * GiB - 200 * MiB });
  });

  test('a limit lowered below use leaves legal figures, and refuses until use falls', async (t) => {
    const rig = workstation(t);
    const { vulkan } = await startVulkan(t, rig, LIMIT);
    await vulkan.open();
    const block = await granted(vulkan.alloc(GiB));
    await rig.m.cli('set-limit', '128MiB');
    const full = { size: 128 * MiB, budget: 128 * MiB, usage: 128 * MiB };
    expect(await vulkan.heaps()).toEqual([full, HOST_HEAP, full]);
    expect((await vulkan.alloc(4 * KiB)).status).toBe(OUT_OF_DEVICE_MEMORY);
    await vulkan.free(block);
    await vulkan.expectRoom(128 * MiB - DEVICE);
  });
});

describe('which device', () => {
  test('each card has its own limit, and the integrated device none', async (t) => {
    const env = {
      CUDA_DEVICE_MEMORY_LIMIT: `${LIMIT}`,
      CUDA_DEVICE_MEMORY_LIMIT_1: '25%',
      CUDA_VISIBLE_DEVICES: '1,0',
    };
    const { vulkan } = await startVulkan(t, workstation(t), env);
    for (const [id, limit] of [LIMIT, 2 * GiB].entries()) {
      expect((await vulkan.heaps({ id }))[0]!.size).toBe(limit);
      await vulkan.open({ id });
      await vulkan.expectRoom(limit - DEVICE);
    }
    expect((await vulkan.heaps({ id: INTEGRATED }))[0]!.size).toBe(8 * GiB);
    await vulkan.open({ id: INTEGRATED });
    await granted(vulkan.alloc(4 * GiB));
  });

  test("HAMi's limit by index holds where there is neither NVML nor CUDA", async (t) => {
    const env = { CUDA_DEVICE_MEMORY_LIMIT_0: '1024m', CUDA_DEVICE_MEMORY_LIMIT_1: '2048m' };
    const noDriver = { LD_LIBRARY_PATH: undefined, VGPU_SIM_STATE: undefined };
    const { vulkan } = await startVulkan(t, workstation(t), { ...env, ...noDriver });
    expect((await vulkan.heaps({ id: 1 }))[0]!.size).toBe(2 * GiB);
    await vulkan.open();
    await granted(vulkan.alloc(256 * MiB));
    expect((await vulkan.alloc(770 * MiB)).status).toBe(OUT_OF_DEVICE_MEMORY);
  });

  test("a limit that can't be read fails the device, with one line that names it", async (t) => {
    const { vulkan, stderr } = await startVulkan(t, workstation(t), limited('lots'));
    expect(await vulkan.tryDevice()).toBe(INITIALIZATION_FAILED);
    expect(await vulkan.tryDevice({ id: 1 })).toBe(INITIALIZATION_FAILED);
    expect(stderr()).toMatch(/^[^\n]*CUDA_DEVICE_MEMORY_LIMIT[^\n]*\n$/);
    await vulkan.open({ id: INTEGRATED });
  });

  test.for(BOTH_LOADERS)('a device group pays on each card that holds a copy (loader %s)', async (loader, t) => {
    const rig = workstation(t);
    const env = { CUDA_DEVICE_MEMORY_LIMIT_0: `${LIMIT}`, CUDA_DEVICE_MEMORY_LIMIT_1: `${DEVICE + 512 * MiB}` };
    const { vulkan } = await startVulkan(t, rig, env, { loader });
    const expectUse = async (...mib: number[]) => {
      for (const [id, held] of mib.entries()) {
        expect(await rig.m.used(id)).toBe(held * MiB);
        await eventually(async () => (await vulkan.heaps({ id }))[0]!.usage).toBe(held * MiB);
      }
    };
    await vulkan.open({ grouped: true });
    const both = await granted(vulkan.alloc(400 * MiB));
    await granted(vulkan.alloc(50 * MiB, { how: How.deviceMask, detail: 0b10 }));
    await granted(vulkan.alloc(20 * MiB, BAR));
    expect((await vulkan.alloc(100 * MiB)).status).toBe(OUT_OF_DEVICE_MEMORY);
    await expectUse(452, 482);
    await granted(vulkan.alloc(604 * MiB, { how: How.deviceMask, detail: 0b01 }));
    await vulkan.free(both);
    await expectUse(656, 82);
    await vulkan.destroy();
    await expectUse(0, 0);
  });
});

describe('the charge', () => {
  test.for([MiB + 1, 300 * KiB + 1])('blocks of %i bytes fill the limit and no more', async (bytes, t) => {
    const rig = workstation(t);
    const { vulkan, cuda } = await startVulkan(t, rig, CONTEXT + DEVICE + 200 * MiB);
    await cuda.start();
    await vulkan.open();
    for (let i = 0; i < 1000 && (await vulkan.alloc(bytes)).status === 0; i++);
    expect(await rig.m.peak()).toBeLessThanOrEqual(CONTEXT + DEVICE + 200 * MiB);
    expect(await rig.m.peak()).toBeGreaterThan(CONTEXT + DEVICE + 198 * MiB);
  });

  test("odd calls get the driver's answer, or out of memory, and change nothing", async (t) => {
    const { vulkan } = await startVulkan(t, workstation(t), LIMIT);
    await vulkan.open();
    for (const bytes of [2n ** 64n - 1n, 2n ** 63n, 2n ** 44n + 4096n])
      expect(await vulkan.alloc(bytes)).toEqual({ status: OUT_OF_DEVICE_MEMORY, value: 0n });
    for (const type of [3, 32, -1]) expect((await vulkan.alloc(2 * GiB, { type })).status).toBe(-13);
    expect((await vulkan.alloc(2 * GiB, { how: How.importNothing })).status).toBe(OUT_OF_DEVICE_MEMORY);
    await vulkan.free(await granted(vulkan.alloc(0)));
    await vulkan.free(0n);
    await vulkan.expectRoom(GiB);
  });

  test("the driver's own refusals leave no charge", async (t) => {
    const rig = workstation(t);
    const { vulkan } = await startVulkan(t, rig, LIMIT);
    rig.m.sim.set({ neighbourBytes: 8 * GiB });
    expect(await vulkan.tryDevice()).toBe(OUT_OF_DEVICE_MEMORY);
    rig.m.sim.set({ neighbourBytes: 0 });
    await vulkan.open();
    rig.m.sim.set({ neighbourBytes: 7 * GiB + 512 * MiB });
    expect((await vulkan.alloc(GiB)).status).toBe(OUT_OF_DEVICE_MEMORY);
    rig.m.sim.set({ neighbourBytes: 0 });
    await vulkan.expectRoom(GiB);
  });

  test('a device that does not fit is refused, and is not left on the card', async (t) => {
    const rig = workstation(t);
    const { vulkan } = await startVulkan(t, rig, LIMIT);
    await vulkan.open();
    await granted(vulkan.alloc(GiB - 16 * MiB));
    expect(await vulkan.tryDevice()).toBe(OUT_OF_DEVICE_MEMORY);
    expect(await rig.m.used()).toBe(LIMIT - 16 * MiB);
    await vulkan.expectRoom(16 * MiB);
  });

  test('threads of two processes never pass the limit, and leave nothing behind', async (t) => {
    const rig = workstation(t);
    const limit = 2 * DEVICE + 512 * MiB;
    const programs = [await startVulkan(t, rig, limit), await startVulkan(t, rig, limit)];
    for (const { vulkan } of programs) await vulkan.open();
    const runs = programs.flatMap(({ agent, vulkan }) =>
      [1, 2, 3].map((seed) => agent.thread(seed).call('app_churn', vulkan.device, seed, 600, 48 * MiB)),
    );
    const refusals = (await Promise.all(runs)).map(({ status }) => status);
    expect(Math.min(...refusals)).toBeGreaterThanOrEqual(0);
    expect(Math.max(...refusals)).toBeGreaterThan(0);
    expect(await rig.m.peak()).toBeLessThanOrEqual(limit);
    await programs[0]!.vulkan.expectRoom(512 * MiB);
  });

  test("a killed process's memory can be had at once", async (t) => {
    const rig = workstation(t);
    const [victim, heir] = [await startVulkan(t, rig, CONTEXT + GiB), await rig.m.start(CONTEXT + GiB)];
    await victim.vulkan.open();
    await granted(victim.vulkan.alloc(GiB - DEVICE));
    await victim.agent.kill();
    await expectRoom(heir.cuda, GiB);
  });

  test.for(['fork', 'clone'] as const)("a child made by %s can't refund its parent's memory", async (how, t) => {
    const rig = workstation(t);
    // With no simulator behind the driver, the child's frees change nothing that the shim could see.
    const env = { ...limited(GiB), LD_LIBRARY_PATH: undefined, VGPU_SIM_STATE: undefined };
    const { vulkan, agent } = await startVulkan(t, rig, env, { forks: 1 });
    await vulkan.open();
    const block = await granted(vulkan.alloc(400 * MiB));
    const before = await vulkan.heaps();
    const child = new Vulkan((await agent.fork(how)).caller);
    child.device = vulkan.device;
    await child.free(block);
    await child.destroy();
    expect(await vulkan.heaps()).toEqual(before);
    expect(await child.heaps()).toEqual(before);
  });

  test("a forked child's own device is charged to the group", async (t) => {
    const rig = workstation(t);
    const { vulkan, agent } = await startVulkan(t, rig, LIMIT, { forks: 1 });
    await vulkan.heaps();
    const child = new Vulkan((await agent.fork()).caller);
    await child.open();
    await child.expectRoom(GiB);
    await granted(child.alloc(600 * MiB));
    expect((await vulkan.heaps())[0]!.usage).toBe(DEVICE + 600 * MiB);
  });
});

describe.for(['own', 'host'] as const)('where NVML shows %s PIDs, a process', (nvmlPids) => {
  async function start(t: TestContext) {
    const rig = workstation(t, { nvmlPids });
    const desktop = rig.m.bare();
    await desktop.cuda.must('vgpuSimHiddenMemory', 0, 3 * GiB, 1);
    return { ...rig, desktop, program: await startVulkan(t, rig, 2 * GiB) };
  }

  test('that OpenGL had listed before its device is charged for that from the start', async (t) => {
    const { m, program } = await start(t);
    await program.cuda.must('vgpuSimHiddenMemory', 0, GiB, 1);
    await program.vulkan.open();
    expect((await program.vulkan.heaps())[0]!.usage).toBe(GiB + DEVICE);
    await program.vulkan.expectRoom(GiB - DEVICE);
    expect(await m.peak()).toBeLessThanOrEqual(3 * GiB + 2 * GiB);
  });

  test('that is listed only after many allocations is found by small ones too', async (t) => {
    const { m, program } = await start(t);
    m.sim.set({ nvmlPids: 'none' });
    await program.vulkan.open();
    for (let i = 0; i < 8; i++) await granted(program.vulkan.alloc(32 * MiB));
    await program.cuda.must('vgpuSimHiddenMemory', 0, GiB, 1);
    m.sim.set({ nvmlPids });
    for (let i = 0; i < 2000 && (await program.vulkan.alloc(MiB)).status === 0; i++);
    expect(await m.used()).toBeLessThanOrEqual(3 * GiB + 2 * GiB);
  });

  test('that is listed only later is found by its next allocation, which is undone if it is too much', async (t) => {
    const { m, program } = await start(t);
    m.sim.set({ nvmlPids: 'none' });
    await program.vulkan.open();
    await program.cuda.must('vgpuSimHiddenMemory', 0, GiB, 1);
    m.sim.set({ nvmlPids });
    await m.tick(program);
    expect((await program.vulkan.alloc(1536 * MiB)).status).toBe(OUT_OF_DEVICE_MEMORY);
    await program.vulkan.expectRoom(GiB - DEVICE);
  });
});
