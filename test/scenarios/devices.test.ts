// Limits and charges belong to cards, whatever number a process knows a card by, and whatever state NVML is in.
import { mkdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, type TestContext, test } from 'vitest';
import { Cuda, OUT } from '../../lib/harness/agent';
import type { MachineOptions } from '../../lib/harness/simulator';
import {
  createPhysical,
  createPool,
  createStream,
  expectAbout,
  expectRoom,
  expectTrueUse,
  fill,
  GiB,
  granted,
  inPool,
  KINDS,
  limited,
  loadBallast,
  type Machine,
  MiB,
  machine,
  native,
  OOM,
  onGpu,
  type Program,
  roundDown,
  simulated,
  slack,
} from '../support';

const ROOM = [GiB, 2 * GiB] as const;

function twoCards(t: TestContext, options: MachineOptions = {}) {
  const m = simulated(t, { cards: [{ bytes: 24 * GiB }, { bytes: 16 * GiB }], ...options });
  const env = { CUDA_DEVICE_MEMORY_LIMIT_0: `${m.limit(ROOM[0])}`, CUDA_DEVICE_MEMORY_LIMIT_1: `${m.limit(ROOM[1])}` };
  return { m, env, uuids: m.sim.truth().cards.map(({ uuid }) => uuid) };
}

describe('in a container that sees every card, a variable’s index counts along NVIDIA_VISIBLE_DEVICES', () => {
  test.for(['index', 'UUID'])('which names its card by %s', async (form, t) => {
    const { m, uuids } = twoCards(t);
    const list = form === 'index' ? '1' : uuids[1];
    const env = { NVIDIA_VISIBLE_DEVICES: list, CUDA_DEVICE_MEMORY_LIMIT_0: `${m.limit()}` };
    await expectRoom((await m.start({ ...env, CUDA_VISIBLE_DEVICES: '1' })).cuda, GiB);
    await granted((await m.start(env)).cuda.alloc(4 * GiB));
  });

  test.for(['all', 'void', '4,7'])(
    'but not along %j, which says nothing of the cards that it sees',
    async (list, t) => {
      const { m, env } = twoCards(t);
      await expectRoom((await m.start({ ...env, NVIDIA_VISIBLE_DEVICES: list })).cuda, ROOM[0]);
    },
  );

  test('as it does in a HAMi pod whose list is not in NVML’s order', async (t) => {
    const { m, env, uuids } = twoCards(t);
    const pod = { CUDA_DEVICE_MEMORY_SHARED_CACHE: join(m.home, 'x.cache') };
    const { cuda } = await m.start({ ...env, ...pod, NVIDIA_VISIBLE_DEVICES: uuids.toReversed().join() });
    await expectRoom(cuda, ROOM[1]);
  });
});

test.for([
  ['1', [1]],
  ['1,0', [1, 0]],
  ['a UUID', [1]],
] as const)(
  'with CUDA_VISIBLE_DEVICES as %s, each card keeps its own limit and charges',
  async ([visible, cards], t) => {
    const { m, env, uuids } = twoCards(t);
    const plain = m.spawn(env);
    const { cuda, nvml } = m.spawn({ ...env, CUDA_VISIBLE_DEVICES: visible === 'a UUID' ? uuids[1] : visible });
    for (const [ordinal, card] of cards.entries()) {
      await cuda.start(ordinal);
      expect(await cuda.totalMemory(ordinal)).toBe(m.limit(ROOM[card]));
      await granted(cuda.alloc(256 * MiB));
      await expectRoom(cuda, ROOM[card] - 256 * MiB);
      const { total, used } = await nvml.memory(card);
      expect(total).toBe(m.limit(ROOM[card]));
      expectAbout(used, await m.used(card));
      await plain.cuda.start(card);
      await expectRoom(plain.cuda, ROOM[card] - 256 * MiB - m.context);
    }
  },
);

test('the general limit applies to each card apart, behind a card’s own', async (t) => {
  const { m } = twoCards(t, { cards: Array(3).fill({ bytes: 8 * GiB }) });
  const { cuda } = m.spawn({ ...limited('25%'), CUDA_DEVICE_MEMORY_LIMIT_1: '1g', CUDA_DEVICE_MEMORY_LIMIT_2: '0m' });
  for (const [card, limit] of [2 * GiB, GiB, 2 * GiB].entries()) {
    await cuda.start(card);
    await granted(cuda.alloc(roundDown(limit - m.context - slack)));
    await expectRoom(cuda, slack);
  }
});

test('cuMemCreate from a thread with no context is charged to the device that it names', async (t) => {
  const { m, env } = twoCards(t);
  const { agent, cuda } = await m.start(env);
  const other = new Cuda(agent.thread(1));
  expect((await createPhysical(other, 3 * GiB, { device: 1 })).status).toBe(OOM);
  await granted(createPhysical(other, 1536 * MiB, { device: 1 }));
  expect(m.sim.truth().cards[1]!.contextsMade).toBe(0);
  await expectRoom(cuda, GiB);
  await cuda.start(1);
  await expectRoom(cuda, 512 * MiB);
});

test('cuMemCreate for the host is not charged', async (t) => {
  const m = await machine(t);
  const { cuda } = await m.start();
  const { status, value } = await createPhysical(cuda, 2 * GiB, { onHost: true });
  t.skip(onGpu && status !== 0 && status !== OOM, 'this driver makes no host memory with cuMemCreate');
  expect(status).toBe(0);
  await expectRoom(cuda, GiB);
  await cuda.must('cuMemRelease', value);
  await expectRoom(cuda, GiB);
});

test.for(KINDS.filter(({ kind }) => kind !== 'graph'))(
  '$kind memory released while another device is current is refunded to its own',
  async (allocator, t) => {
    const { m, env } = twoCards(t);
    const { cuda } = await m.start(env);
    const block = await allocator.take(cuda, 768 * MiB);
    await cuda.start(1);
    await granted(cuda.alloc(GiB));
    await block.release();
    await expectRoom(cuda, GiB);
    await cuda.start(0);
    await expectRoom(cuda, GiB);
  },
);

test('an async allocation is charged to the device of its stream or pool, not the current one', async (t) => {
  const { m, env } = twoCards(t);
  const { cuda } = m.spawn(env);
  await cuda.start(1);
  const [stream, pool] = [await createStream(cuda), await createPool(cuda, 1)];
  await cuda.start(0);
  await cuda.must('cuMemAllocAsync', OUT, 1280 * MiB, stream);
  await cuda.must('cuMemAllocFromPoolAsync', OUT, 256 * MiB, pool, null);
  const pooled = inPool(1280 * MiB) + inPool(256 * MiB);
  expect(await m.used(1)).toBe(m.limit(pooled));
  await expectRoom(cuda, GiB);
  await cuda.start(1);
  await expectRoom(cuda, 2 * GiB - pooled);
});

test('a denied card gives legal figures and no memory, and the others work', async (t) => {
  const { m, env } = twoCards(t);
  const { cuda, nvml } = await m.start({ ...env, CUDA_DEVICE_MEMORY_LIMIT_1: 'deny' });
  expect(await cuda.must('cuDeviceGetCount', OUT)).toBe(2n);
  for (const version of [1, 2] as const) {
    const { total, free, used, reserved } = await nvml.memory(1, version);
    expect({ free, total }).toEqual({ free: 0, total: used + reserved });
    expect(total).toBe(await cuda.totalMemory(1));
    expect([total, used], 'one full page, since viewers divide by it').toEqual([2 * MiB, 2 * MiB]);
  }
  expect((await createPhysical(cuda, 2 * MiB, { device: 1 })).status).toBe(OOM);
  await expect(cuda.start(1)).rejects.toThrow(`error ${OOM}`);
  expect(await m.peak(1)).toBe(0);
  await expectRoom(cuda, GiB);
});

describe('the limit holds, from CUDA’s figures', () => {
  async function expectHeld(m: Machine, { cuda }: Program) {
    expect((await cuda.memoryInfo()).total).toBe(m.limit());
    await fill(() => cuda.alloc(16 * MiB), 100);
    expect(await m.peak()).toBeLessThanOrEqual(m.limit());
    expect(await m.used()).toBeGreaterThanOrEqual(m.limit() - 512 * MiB);
  }

  test('where NVML is absent', async (t) => {
    const m = simulated(t);
    const folder = join(m.home, 'cuda-only');
    mkdirSync(folder);
    symlinkSync(join(native, 'simulator', 'libcuda.so.1'), join(folder, 'libcuda.so.1'));
    const program = await m.start({ CUDA_DEVICE_MEMORY_LIMIT_0: `${m.limit()}`, LD_LIBRARY_PATH: folder });
    await expectHeld(m, program);
    expect((await program.agent.call('dlerror')).value, 'an error left for the program to find').toBe(0n);
  });

  test.for<[string, MachineOptions]>([
    ['has no memory figures', { nvmlMemory: false }],
    ['has no driver', { nvml: 'notLoaded' }],
    ['fails from the start', { nvml: 'failing' }],
  ])('where NVML %s', async ([, options], t) => {
    const m = simulated(t, options);
    await expectHeld(m, await m.start());
  });

  test('where NVML starts failing mid-run', async (t) => {
    const m = simulated(t, { nvmlPids: 'own' });
    const program = await m.start();
    await loadBallast(program, 256 * MiB);
    await expectTrueUse(m, program.cuda);
    m.sim.set({ nvml: 'failing' });
    await expectRoom(program.cuda, 768 * MiB);
    await expectHeld(m, program);
  });

  test.for([0, 1])('where NVML has lost card %i, the other one', async (lost, t) => {
    const { m, env } = twoCards(t);
    m.sim.set({ card: lost, presence: 'lost' });
    const { cuda } = m.spawn(env);
    await cuda.start(1 - lost);
    await expectRoom(cuda, ROOM[1 - lost]!);
  });
});
