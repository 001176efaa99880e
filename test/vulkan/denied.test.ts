// A denied card is in none of Vulkan's lists.
import { describe, expect, test } from 'vitest';
import { bin } from '../cli/helpers';
import { GiB, limited, MiB, native } from '../support';
import {
  BOTH_LOADERS,
  DEVICE,
  INCOMPLETE,
  INITIALIZATION_FAILED,
  INTEGRATED,
  lavapipe,
  OUT_OF_DEVICE_MEMORY,
  startVulkan,
  VULKAN_1_0,
  workstation,
} from './support';

const denying = (card: number) => ({ ...limited(DEVICE + GiB), [`CUDA_DEVICE_MEMORY_LIMIT_${card}`]: 'deny' });

describe.for(BOTH_LOADERS)('with loader %s', (loader) => {
  test.for([
    ['preloaded', 0, {}],
    ['preloaded', 1, {}],
    ['as a layer', 0, { LD_PRELOAD: undefined, XDG_CONFIG_DIRS: native }],
  ] as const)('%s, the shim leaves card %i out of each list, and the other works', async ([, card, env], t) => {
    const rig = workstation(t);
    const other = 1 - card;
    const { vulkan, stderr } = await startVulkan(t, rig, { ...denying(card), ...env }, { loader });
    expect(await vulkan.devices()).toEqual({ status: 0, ids: [other, INTEGRATED] });
    for (const suffix of ['', 'KHR'])
      expect(await vulkan.groups({ suffix })).toEqual({ status: 0, groups: [[other], [INTEGRATED]] });
    expect(stderr()).toBe('');
    await vulkan.open({ id: other });
    await vulkan.expectRoom(GiB);
    expect(await rig.m.peak(card)).toBe(0);
  });

  test.for(['--device 1', '--device 1 --reserve 4GiB'])(
    'under run %s, only that card is listed',
    async (options, t) => {
      const wrapper = [bin, 'run', ...options.split(' '), '--'];
      const { vulkan } = await startVulkan(t, workstation(t), { LD_PRELOAD: undefined }, { loader, wrapper });
      expect(await vulkan.devices()).toEqual({ status: 0, ids: [1, INTEGRATED] });
    },
  );

  test('a Vulkan 1.0 application that asks for groups first sees the same', async (t) => {
    const { vulkan } = await startVulkan(t, workstation(t), denying(0), { loader, version: VULKAN_1_0 });
    expect(await vulkan.groups({ suffix: 'KHR' })).toEqual({ status: 0, groups: [[1], [INTEGRATED]] });
  });

  test('with none denied, the lists are the driver’s', async (t) => {
    const rig = workstation(t);
    const lists = [];
    for (const env of [limited(GiB), { LD_PRELOAD: undefined }]) {
      const { vulkan } = await startVulkan(t, rig, env, { loader });
      lists.push([
        await vulkan.devices(),
        await vulkan.groups(),
        await vulkan.devices(1),
        await vulkan.groups({ room: 1 }),
      ]);
    }
    expect(lists[0]).toEqual(lists[1]);
    expect(lists[0]![1]).toEqual({ status: 0, groups: [[0, 1], [INTEGRATED]] });
  });

  test('a list is incomplete only if a card that is shown has no room', async (t) => {
    const { vulkan } = await startVulkan(t, workstation(t), denying(0), { loader });
    expect((await vulkan.devices(2)).status).toBe(0);
    expect(await vulkan.devices(1)).toEqual({ status: INCOMPLETE, ids: [expect.any(Number)] });
    expect(await vulkan.devices(0)).toEqual({ status: INCOMPLETE, ids: [] });
    expect((await vulkan.groups({ room: 2 })).status).toBe(0);
    expect(await vulkan.groups({ room: 1 })).toEqual({ status: INCOMPLETE, groups: [[expect.any(Number)]] });
  });

  test('with every card denied, other devices remain, and the user is told once', async (t) => {
    const { vulkan, stderr } = await startVulkan(t, workstation(t), limited('deny'), { loader });
    expect(await vulkan.devices()).toEqual({ status: 0, ids: [INTEGRATED] });
    expect(await vulkan.groups()).toEqual({ status: 0, groups: [[INTEGRATED]] });
    expect(stderr()).toMatch(/^vgpu: Vulkan lists no NVIDIA card.*deny.*\n$/);
  });

  test('with no device left, the loader answers as on a machine that has none', async (t) => {
    const { vulkan } = await startVulkan(t, await lavapipe(t, 'debian'), limited('deny'), { loader });
    expect((await vulkan.devices()).status).toBe(INITIALIZATION_FAILED);
  });

  test('an instance keeps its list when a deny comes or goes, and the next has the new one', async (t) => {
    const rig = workstation(t);
    await rig.m.cli('set-limit', 'deny', '--device', '1');
    const { vulkan, agent } = await startVulkan(t, rig, {}, { loader });
    expect((await vulkan.devices()).ids).toEqual([0, INTEGRATED]);
    await rig.m.cli('set-limit', 'deny', '--device', '0');
    await rig.m.cli('set-limit', '1GiB', '--device', '1');
    expect((await vulkan.devices()).ids).toEqual([0, INTEGRATED]);
    const page = { size: 2 * MiB, budget: 2 * MiB, usage: 2 * MiB };
    expect(await vulkan.heaps()).toMatchObject([page, { size: 32 * GiB }, page]);
    expect(await vulkan.tryDevice()).toBe(OUT_OF_DEVICE_MEMORY);
    expect(await rig.m.peak(0)).toBe(0);

    await agent.call('app_stop');
    await agent.call('app_start', 0, 0);
    expect((await vulkan.devices()).ids).toEqual([1, INTEGRATED]);
    await vulkan.open({ id: 1 });
    await vulkan.expectRoom(GiB - DEVICE);
  });
});
