// cuda.bindings and cuda.core. Under a limit they must fare exactly as they do, with no shim, on a card of that size.
import { describe, expect, type TestContext, test } from 'vitest';
import { type MachineOptions, PROFILE_NAMES, readProfile } from '../../lib/harness/simulator';
import { type Env, GiB, MiB, simulated } from '../support';
import { result, script, under } from './support';

const OOM = 'CUDA_ERROR_OUT_OF_MEMORY';
const CORE_OOM = 'Failed to allocate memory from pool';
const PER_THREAD = { CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM: '1' };

// The names are those of scripts/allocators.py.
const PAGED = [
  'cuMemAlloc',
  'cuMemAllocPitch',
  'cuMemAllocManaged',
  'cuMemCreate',
  'cuArrayCreate',
  'cuMipmappedArrayCreate',
  'VirtualMemoryResource',
];
const CORE_POOLS = ['Device.memory_resource', 'DeviceMemoryResource'];
/** These take the card's memory 32 MiB at a time. */
const POOLED = [
  'cuMemAllocAsync',
  'cuMemAllocFromPoolAsync',
  ...CORE_POOLS,
  'cuGraphAddMemAllocNode',
  'GraphMemoryResource',
];
const ALL = [...PAGED, ...POOLED];

const errorOf = (allocator: string) => (CORE_POOLS.includes(allocator) ? CORE_OOM : OOM);

interface Trial {
  limit?: number;
  env?: Env;
  knobs?: MachineOptions;
}

/** Runs a task on a large card under a limit, and on a card of that size with no shim. Returns their one result. */
async function asOnSmallCard(t: TestContext, task: string[], { limit = GiB, env, knobs }: Trial = {}) {
  const command = script(t, 'memory.py', ...task);
  const [large, small] = [simulated(t, knobs), simulated(t, { ...knobs, cards: [{ bytes: limit }] })];
  const [limited, plain] = await Promise.all([
    result(large, under(`--memory ${limit / MiB}MiB`, command), env),
    result(small, command, env),
  ]);
  expect(limited).toEqual(plain);
  expect((await large.peak()) / MiB, 'the card’s peak').toBeLessThanOrEqual(limit / MiB);
  return limited;
}

test.for([
  ['legacy', {}],
  ['per-thread', PER_THREAD],
] as const)(
  'within the limit, each allocator moves the free figure as with no shim (%s stream)',
  async ([, env], t) => {
    const command = script(t, 'memory.py', 'fits', ...ALL);
    const [m, bare] = [simulated(t), simulated(t)];
    const [limited, plain] = await Promise.all([
      result(m, under('--memory 2GiB', command), env),
      result(bare, command, env),
    ]);
    expect(limited).toEqual(plain);
    for (const allocator of ALL) expect(Math.max(...limited[allocator]), allocator).toBeGreaterThan(0);
    expect(await m.peak()).toBe(await bare.peak());
  },
);

describe('past the limit, it gets its ordinary error and recovers', () => {
  async function expectRecovery(t: TestContext, allocator: string, env?: Env) {
    expect(await asOnSmallCard(t, ['overflows', allocator], { env })).toEqual({
      totalMiB: 1024,
      blocks: 11,
      error: errorOf(allocator),
      leftMiB: 1024 - 300 - 11 * 64,
      // In cuda.core 0.6 this resource never releases the handle that it made, so closing a buffer frees nothing.
      again: allocator === 'VirtualMemoryResource' ? OOM : 'ok',
    });
  }

  test.for(ALL)('%s', (allocator, t) => expectRecovery(t, allocator));
  test.for(['cuMemAllocAsync', 'cuGraphAddMemAllocNode'])('%s, on the per-thread stream', (allocator, t) =>
    expectRecovery(t, allocator, PER_THREAD),
  );
});

describe('one block of all that cuMemGetInfo shows as free', () => {
  // A context and one page are in use.
  const limitFor = (freeMiB: number) => (302 + freeMiB) * MiB;

  test.for(ALL)('is granted, and a page more is not: %s', async (allocator, t) => {
    const taken = await asOnSmallCard(t, ['takes_free', allocator], { limit: limitFor(704) });
    expect(taken).toEqual({ freeMiB: 704, more: errorOf(allocator), exact: 'ok', leftMiB: 0 });
  });

  test.for(['cuMemAllocAsync', 'cuGraphAddMemAllocNode'])(
    'is refused, as by a card, where the pool’s step would not fit: %s',
    async (allocator, t) => {
      const taken = await asOnSmallCard(t, ['takes_free', allocator], { limit: limitFor(722) });
      expect(taken).toEqual({ freeMiB: 722, more: OOM, exact: OOM, leftMiB: 722 });
    },
  );

  test.for([
    ['1025MiB', 1024],
    ['7%', 1720], // of 24 GiB
  ] as const)('is granted under a limit of no whole number of pages: %s', async ([limit, pagesMiB], t) => {
    const m = simulated(t);
    const taken = await result(m, under(`--memory ${limit}`, script(t, 'memory.py', 'takes_free', 'cuMemAlloc')));
    expect(taken).toEqual({ freeMiB: pagesMiB - 302, more: OOM, exact: 'ok', leftMiB: 0 });
    expect((await m.peak()) / MiB).toBe(pagesMiB);
  });
});

test.for(PROFILE_NAMES)('each allocator in turn fills the limit and no more, on the %s profile', async (name, t) => {
  const { knobs } = readProfile(name);
  const m = simulated(t, knobs);
  const allocators = ALL.filter((allocator) => allocator !== 'VirtualMemoryResource'); // which gives nothing back
  const { errors, blocks } = await result(m, under('--memory 2GiB', script(t, 'memory.py', 'tours', ...allocators)));
  for (const allocator of allocators) {
    expect(errors[allocator], allocator).toEqual([errorOf(allocator)]);
    expect(blocks[allocator], allocator).toBeGreaterThanOrEqual(7); // of 200 MiB, beside the largest context
  }
  // What the card keeps for no process is nobody's to pay for.
  expect(((await m.peak()) - (knobs.cardExtraBytes ?? 0)) / MiB).toBeLessThanOrEqual(2048);
});

test('pinned host memory is not charged', async (t) => {
  const taken = await asOnSmallCard(t, ['overflows', 'PinnedMemoryResource']);
  expect(taken).toMatchObject({ error: 'never refused', totalMiB: 1024, leftMiB: 724 });
});

test('threads with different allocators are refused nothing that fits, and share what there is', async (t) => {
  const allocators = ['cuMemAlloc', 'cuMemAllocManaged', 'cuMemCreate', 'cuArrayCreate', 'cuMemAllocAsync'];
  const { outcomes, blocks } = await asOnSmallCard(t, ['threads', ...allocators, ...allocators]);
  expect(outcomes).toEqual(Array(10).fill(['ok', OOM]));
  expect(blocks).toBe(11);
});

test('of 50 threads that make a context together, as many win as fit', async (t) => {
  const outcomes = await asOnSmallCard(t, ['contexts', '50'], { limit: 2 * GiB, knobs: { contextMs: 50 } });
  expect(outcomes).toEqual({ ok: 6, [OOM]: 44 });
});

test('a step is captured and replayed under a compute limit', async (t) => {
  const m = simulated(t);
  const trained = await result(m, under('--memory 1GiB --compute 50', script(t, 'memory.py', 'trains')));
  expect(trained).toEqual({ heldMiB: 64, totalMiB: 1024 });
  expect(m.sim.truth().cards[0]!.busyNs / 1e6, 'the time of 101 kernels of 1 ms').toBeGreaterThanOrEqual(100);
});

test('each card keeps its own limit, whatever order CUDA_VISIBLE_DEVICES gives them', async (t) => {
  const m = simulated(t, { cards: [{ bytes: 24 * GiB }, { bytes: 16 * GiB }] });
  await m.cli('set-limit', '1GiB');
  await m.cli('set-limit', '512MiB', '--device', '1');
  const { cards } = await result(m, under('', script(t, 'memory.py', 'cards')), { CUDA_VISIBLE_DEVICES: '1,0' });
  const [first, second] = m.sim.truth().cards;
  expect(cards).toEqual([
    { uuid: second!.uuid.replace('GPU-', ''), blocks: 3, error: CORE_OOM },
    { uuid: first!.uuid.replace('GPU-', ''), blocks: 11, error: CORE_OOM },
  ]);
  expect([first!.peakBytes / MiB, second!.peakBytes / MiB]).toEqual([300 + 11 * 64, 300 + 3 * 64]);
});
