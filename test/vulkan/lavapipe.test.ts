// The layer on a real Vulkan driver, Mesa's software one, whose memory lies on a simulated card.
import { spawnSync } from 'node:child_process';
import { dirname } from 'node:path';
import { describe, expect, test } from 'vitest';
import { eventually, expectRoom, GiB, granted, limited, MiB, OOM, shim } from '../support';
import {
  BOTH_LOADERS,
  CONTEXT,
  How,
  LOADERS,
  lavapipe,
  needs,
  OUT_OF_DEVICE_MEMORY,
  startVulkan,
  VULKAN_1_0,
  VULKAN_1_3,
  type Vulkan,
  validated,
} from './support';

/** Lavapipe's devices cost the card nothing, but until NVML has shown that, the shim holds an estimate. */
async function settle(vulkan: Vulkan, usage: number): Promise<void> {
  await eventually(async () => (await vulkan.heaps())[0]!.usage / MiB).toBe(usage / MiB);
}

describe.for(BOTH_LOADERS)('with loader %s', (loader) => {
  test.for([
    ['no application info', 0, false],
    ['Vulkan 1.0', VULKAN_1_0, false],
    ['Vulkan 1.3', VULKAN_1_3, true],
  ] as const)('an application with %s shares one quota with CUDA', async ([, version, extended], t) => {
    const rig = await lavapipe(t, 'debian');
    const { vulkan, cuda } = await startVulkan(t, rig, CONTEXT + GiB, { loader, version, extended });
    await cuda.start();
    await vulkan.open();
    const image = await granted(vulkan.alloc(600 * MiB));
    expect((await cuda.alloc(600 * MiB)).status).toBe(OOM);
    await granted(cuda.alloc(200 * MiB));
    expect((await vulkan.alloc(300 * MiB)).status).toBe(OUT_OF_DEVICE_MEMORY);
    await vulkan.free(image);
    await vulkan.expectRoom(824 * MiB);
    expect(await rig.m.peak()).toBe(CONTEXT + GiB);
  });

  test('every query shows the view that CUDA and NVML show', async (t) => {
    const { vulkan, cuda, nvml } = await startVulkan(t, await lavapipe(t), GiB, { loader });
    await cuda.start();
    await vulkan.open();
    await granted(vulkan.alloc(100 * MiB));
    await granted(cuda.alloc(50 * MiB));
    const usage = CONTEXT + 150 * MiB;
    await settle(vulkan, usage);
    for (const suffix of ['2', '2KHR']) {
      const query = `vkGetPhysicalDeviceMemoryProperties${suffix}`;
      expect(await vulkan.heaps({ query })).toEqual([{ size: GiB, budget: GiB, usage }]);
      expect(await vulkan.heaps({ query, budget: false })).toMatchObject([{ size: GiB }]);
    }
    expect(await vulkan.heaps({ query: 'vkGetPhysicalDeviceMemoryProperties' })).toMatchObject([{ size: GiB }]);
    expect(await cuda.memoryInfo()).toEqual({ total: GiB, free: GiB - usage });
    expect(await nvml.memory(0)).toMatchObject({ total: GiB, free: GiB - usage });
  });

  test.for([VULKAN_1_0, VULKAN_1_3])('the validation layer finds nothing, at version %i', async (version, t) => {
    const rig = await lavapipe(t, 'debian');
    const env = { ...limited(GiB), ...validated(t), LIBCUDA_LOG_LEVEL: '0' };
    const { vulkan, agent, stderr } = await startVulkan(t, rig, env, { loader, version });
    await vulkan.heaps({ query: 'vkGetPhysicalDeviceMemoryProperties2KHR', budget: false });
    await vulkan.open();
    const block = await granted(vulkan.alloc(2 * MiB));
    expect((await vulkan.alloc(GiB)).status).toBe(OUT_OF_DEVICE_MEMORY);
    await vulkan.free(block);
    await vulkan.destroy();
    expect(stderr()).toBe('');

    // It was there and watching: a leak is reported.
    await vulkan.open();
    await granted(vulkan.alloc(MiB));
    await vulkan.destroy();
    await agent.call('app_stop');
    await agent.stop();
    expect(stderr()).toContain('VUID-vkDestroyDevice-device');
  });

  test('vulkaninfo shows the limit, and otherwise what it shows without the shim', async (t) => {
    needs(t, '/usr/bin/vulkaninfo', LOADERS[loader]);
    const { m, driver } = await lavapipe(t, 'debian');
    const libraries = `${dirname(LOADERS[loader])}:${m.sim.env.LD_LIBRARY_PATH}`;
    const device = (LD_PRELOAD?: string) => {
      const env = m.env({ ...driver, ...limited('1.5g'), LD_LIBRARY_PATH: libraries, LD_PRELOAD });
      const { stdout, status } = spawnSync('vulkaninfo', { env, encoding: 'utf8' });
      expect(status).toBe(0);
      return stdout.slice(stdout.indexOf('Device Properties and Extensions'));
    };
    const expected = device().replace(
      'size   = 2147483648 (0x80000000) (2.00 GiB)',
      'size   = 1610612736 (0x60000000) (1.50 GiB)',
    );
    expect(expected).toContain('(1.50 GiB)');
    expect(device(shim)).toBe(expected);
  });

  test("calls that are not hooked are the driver's own pointers", async (t) => {
    const rig = await lavapipe(t, 'debian');
    const { vulkan } = await startVulkan(t, rig, GiB, { loader });
    await vulkan.open();
    expect(await vulkan.libraryOf('vkAllocateMemory')).toBe(shim);
    for (const name of ['vkQueueWaitIdle', 'vkCmdDraw', 'vkCreateBuffer', 'vkMapMemory'])
      expect(await vulkan.libraryOf(name)).toContain('libvulkan_lvp');
    expect(await vulkan.libraryOf('vkNoSuchCall')).toBe('');
  });
});

test('imports are not charged, and an export is charged once', async (t) => {
  const rig = await lavapipe(t);
  const { vulkan, agent, cuda } = await startVulkan(t, rig, CONTEXT + 256 * MiB);
  await cuda.start();
  await vulkan.open({ external: true });
  const exported = await granted(vulkan.alloc(200 * MiB, { how: How.export }));
  const { status: descriptor } = await agent.call('app_export', vulkan.device, exported);
  const imports = [
    await granted(vulkan.alloc(200 * MiB, { how: How.importFd, detail: descriptor })),
    await granted(vulkan.alloc(200 * MiB, { how: How.importHost })),
  ];
  await vulkan.expectRoom(56 * MiB);
  for (const memory of imports) await vulkan.free(memory);
  await vulkan.expectRoom(56 * MiB);
  await vulkan.free(exported);
  await vulkan.expectRoom(256 * MiB);
});

test('an export that an importer keeps stays charged when its maker frees it', async (t) => {
  const { vulkan, cuda } = await startVulkan(t, await lavapipe(t), CONTEXT + 256 * MiB);
  await cuda.start();
  await vulkan.open({ external: true });
  const exported = await granted(vulkan.alloc(200 * MiB, { how: How.export }));
  await cuda.must('vgpuSimHiddenMemory', 0, 200 * MiB, 0); // what the card would keep for the importer
  await vulkan.free(exported);
  expect((await cuda.alloc(100 * MiB)).status).toBe(OOM);
  await cuda.must('vgpuSimHiddenMemory', 0, -200 * MiB, 0);
  await vulkan.expectRoom(256 * MiB);
});

test('destroying a device refunds what it held, and only that', async (t) => {
  const { vulkan, cuda } = await startVulkan(t, await lavapipe(t, 'debian'), CONTEXT + GiB);
  await cuda.start();
  await vulkan.open();
  await granted(vulkan.alloc(100 * MiB));
  for (let round = 0; round < 3; round++) {
    await vulkan.open();
    for (let i = 0; i < 40; i++) await granted(vulkan.alloc(10 * MiB));
    await vulkan.destroy();
  }
  await expectRoom(cuda, 924 * MiB);
});

test('a software device that is no card gets neither limit nor hooks', async (t) => {
  const rig = await lavapipe(t, 'debian', false);
  const { vulkan, stderr } = await startVulkan(t, rig, 64 * MiB);
  expect(await vulkan.heaps({ budget: false })).toMatchObject([{ size: 2 * GiB }]);
  await vulkan.open();
  await granted(vulkan.alloc(200 * MiB));
  expect(await vulkan.libraryOf('vkAllocateMemory')).toContain('libvulkan_lvp');
  expect(stderr()).toBe('');
});
