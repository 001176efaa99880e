// The charge never falls below the driver's truth, and comes to equal it. See cuda-shim/workloads/walk/main.c.
import { expect, test } from 'vitest';
import { machine, simulated } from '../support';
import { expectWalk, runWalk, seed, twoCards } from './support';

// The first also waits for the build with assertions.
test('a random walk on one card', { timeout: 600_000 }, async (t) => {
  const skipped = await expectWalk(await machine(t), { seed, steps: 5000, settles: 4 });
  t.skip(skipped !== undefined, skipped);
});

test.concurrent.for([
  ['its own PIDs', { nvmlPids: 'own' }, {}],
  ['the host’s PIDs', { nvmlPids: 'host' }, {}],
  ['stale figures, with the cards in reverse', { nvmlLatencyUs: 200 }, { CUDA_VISIBLE_DEVICES: '1,0' }],
] as const)('a random walk on two cards, while NVML shows %s', async ([name, knobs, env], t) => {
  await expectWalk(simulated(t, { ...twoCards, ...knobs }), {
    seed: seed + name.length,
    steps: 10_000,
    settles: 8,
    env,
  });
});

test('the walk notices a charge that is below the truth', async (t) => {
  const m = simulated(t, twoCards);
  await m.bare().cuda.start(); // its context is in the card's truth, and charged to nobody
  const { failed, stderr } = await runWalk(m, { seed, steps: 100, settles: 0 });
  expect([failed, stderr]).toEqual([true, expect.stringContaining('below the truth')]);
});
