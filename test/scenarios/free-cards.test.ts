// A compute share on one card of two. What a launch on the other costs is judged by the driver's counts of calls.
import { expect, type TestContext, test } from 'vitest';
import { Cuda, OUT } from '../../lib/harness/agent';
import { CAPPED, cap, count, enterUnseen, FREE, launcher } from '../compute/cards';
import { createStream, eventually, GiB, kernel, type Machine, MiB, type Program, simulated } from '../support';

const MS = 1_000_000;
const TICK_MS = 500;

async function twoCards(t: TestContext, percent = 50) {
  const m = simulated(t, { cards: [{ bytes: 8 * GiB }, { bytes: 8 * GiB }] });
  await cap(m, percent);
  return m;
}

async function onCard(cuda: Cuda, device: number) {
  await cuda.start(device);
  return launcher(cuda);
}

/** A program that has launched on the free card alone. */
async function onFreeCard(m: Machine, options = {}): Promise<Program> {
  const program = m.spawn({}, options);
  await (await onCard(program.cuda, FREE))();
  return program;
}

test('a job that has never used the capped card asks the driver nothing, but once in each tick', async (t) => {
  const m = await twoCards(t);
  const { cuda } = m.spawn({});
  const launch = await onCard(cuda, FREE);
  const [events, questions] = [count(m, 'cuEvent*'), count(m, 'cuCtxGetCurrent')];
  const began = performance.now();
  for (let i = 0; i < 200; i++) await launch();
  const asked = questions();
  expect(asked).toBeLessThanOrEqual(2 + (performance.now() - began) / TICK_MS);
  expect(events()).toBe(0);
});

const WAYS_TO_THE_CARD: Record<string, (cuda: Cuda) => Promise<unknown>> = {
  'its primary context': (cuda) => cuda.start(CAPPED),
  'a new context': (cuda) => cuda.must('cuCtxCreate_v2', OUT, 0, CAPPED),
  async 'a green context'(cuda) {
    const resources = await cuda.must('cuDevResourceGenerateDesc', OUT, Buffer.alloc(144), 1);
    const green = await cuda.must('cuGreenCtxCreate', OUT, resources, CAPPED, 1);
    await cuda.must('cuCtxSetCurrent', await cuda.must('cuCtxFromGreenCtx', OUT, green));
  },
  'an unseen context that it retains': (cuda) => enterUnseen(cuda, CAPPED, 'primary').then(() => cuda.start(CAPPED)),
  'an unseen context in which it allocates': (cuda) => enterUnseen(cuda, CAPPED, 'created').then(() => cuda.alloc(MiB)),
};

test.for(Object.keys(WAYS_TO_THE_CARD))('its first launch on the capped card is paced, through %s', async (way, t) => {
  const m = await twoCards(t);
  const { cuda } = await onFreeCard(m);
  const records = count(m, 'cuEventRecord');
  await WAYS_TO_THE_CARD[way]!(cuda);
  await (await launcher(cuda))();
  expect(records()).toBe(2);
});

test.for(['primary', 'created'] as const)('and where all of its contexts are unseen (%s)', async (kind, t) => {
  const m = await twoCards(t);
  const { cuda } = m.spawn({});
  const records = count(m, 'cuEventRecord');
  await enterUnseen(cuda, FREE, kind);
  const launch = await launcher(cuda);
  await launch().then(launch);
  expect(records()).toBe(0);
  await enterUnseen(cuda, CAPPED, kind);
  await (await launcher(cuda))();
  expect(records()).toBe(2);
});

test('a lone unseen context that does nothing but launch is found after a tick', async (t) => {
  const m = await twoCards(t);
  const { cuda } = await onFreeCard(m);
  const records = count(m, 'cuEventRecord');
  await enterUnseen(cuda, CAPPED, 'created');
  const launch = await launcher(cuda);
  await eventually(() => launch().then(records), 100).toBeGreaterThan(0);
});

test('a job on both cards makes no event on the free one, and does not wait there for a debt', async (t) => {
  const m = await twoCards(t, 1);
  const program = m.spawn({});
  const { agent, cuda } = program;
  const debtor = new Cuda(agent.thread(1));
  await debtor.start(CAPPED);
  const spin = await kernel(debtor, 'spin');
  await spin(null, MS).then(() => debtor.must('cuCtxSynchronize'));
  await spin(null, 600 * MS).then(() => debtor.must('cuCtxSynchronize')); // a minute's worth
  await m.tick(program);
  const launches = count(m, 'cuLaunchKernel');
  const held = spin(null, MS);

  const [made, records] = [count(m, 'cuEventCreate'), count(m, 'cuEventRecord')];
  const onDefault = await onCard(cuda, FREE);
  const onStream = await launcher(cuda, await createStream(cuda));
  for (let i = 0; i < 50; i++) await onDefault().then(onStream);
  expect([launches(), made(), records()]).toEqual([100, 0, 0]);
  await cap(m, 'none');
  await held;
});

test('a launch goes by the card of its stream, whichever context is current', async (t) => {
  const m = await twoCards(t);
  const { cuda } = m.spawn({});
  await cuda.start(FREE);
  const onFree = await launcher(cuda, await createStream(cuda));
  await cuda.start(CAPPED);
  const onCapped = await launcher(cuda, await createStream(cuda));
  const records = count(m, 'cuEventRecord');
  await onFree();
  expect(records()).toBe(0);
  await cuda.start(FREE).then(onCapped);
  expect(records()).toBe(2);
});

test('a cap moves from one card to the other in a running job', async (t) => {
  const m = await twoCards(t);
  const { agent } = m.spawn({});
  const threads = [CAPPED, FREE].map((device) => new Cuda(agent.thread(1 + device)));
  const launches = [await onCard(threads[CAPPED]!, CAPPED), await onCard(threads[FREE]!, FREE)];
  const records = count(m, 'cuEventRecord');
  // After a pause, any paced launch is timed.
  async function areTimed() {
    const timed = [];
    for (const launch of launches) {
      const before = records();
      timed.push((await launch().then(records)) > before);
    }
    return timed;
  }
  expect(await areTimed()).toEqual([true, false]);
  await cap(m, 50, FREE);
  await cap(m, 'none', CAPPED);
  await eventually(areTimed, 100).toEqual([false, true]);
});

test.for(['one thread', 'a thread each'])('ranks on both cards finish within the cap, from %s', async (threads, t) => {
  const [PERCENT, STEPS] = [25, 50];
  const m = await twoCards(t, PERCENT);
  const { agent, cuda } = m.spawn({});
  async function rankOn(device: number) {
    const cuda = new Cuda(agent.thread(threads === 'one thread' ? 1 : 1 + device));
    const context = await cuda.start(device);
    const [spin, meet] = [await kernel(cuda, 'spin'), await kernel(cuda, 'meet')];
    return async (step: number) => {
      await cuda.must('cuCtxSetCurrent', context);
      await spin(null, 8 * MS).then(() => meet(null, MS / 10, 0, 1, 2 * step));
    };
  }
  const ranks = [await rankOn(FREE), await rankOn(CAPPED)];
  async function run(...together: typeof ranks) {
    for (let step = 1; step <= STEPS; step++) for (const rank of together) await rank(step);
  }
  const before = m.sim.truth();
  await (threads === 'one thread' ? run(...ranks) : Promise.all(ranks.map((rank) => run(rank))));
  for (const device of [FREE, CAPPED]) await cuda.start(device).then(() => cuda.must('cuCtxSynchronize'));

  // The capped card also spins while the test is slow to launch on the other, so only the kernels' own work is counted.
  const after = m.sim.truth();
  const workNs = STEPS * 8 * MS;
  for (const card of after.cards) expect(card.busyNs).toBeGreaterThan(workNs);
  expect((100 * workNs) / (after.nowNs - before.nowNs)).toBeLessThan(2 * PERCENT);
});
