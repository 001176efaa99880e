// No overshoot, hang, false refusal or leaked byte, while processes are killed and stopped. See lib/diagnostics/repro/churn.
import { expect, test } from 'vitest';
import { runChurn } from '../../lib/diagnostics/repro/churn/run';
import { eventually, GiB, MiB, machine, onGpu, simulated } from '../support';
import { checkedShim, seed, twoCards } from './support';

const brief = { seed, seconds: 0, processes: 4, threads: 2 };

test('64 processes of 4 threads share a tight limit', { timeout: 300_000 }, async (t) => {
  const m = onGpu ? await machine(t) : simulated(t, { contextBytes: 100 * MiB });
  const processes = onGpu ? Math.min(64, Math.floor((await m.judge.nvml.memory()).free / 2 / m.context)) : 64;
  const result = await runChurn({ env: m.bareEnv(), shim: checkedShim(), seed, seconds: 5, processes, threads: 4 });
  expect(result.failures, `seed ${seed}`).toEqual([]);
  for (const count of [result.granted, result.refused, result.kills, result.stops]) expect(count).toBeGreaterThan(0);
  expect(result.cards[0]!.mostHeldBytes).toBeGreaterThan(0.95 * result.cards[0]!.limitBytes);
  if (!onGpu) expect(await m.used()).toBe(0);
});

test.for(['own', 'host'] as const)('ranks on two cards, while NVML shows %s PIDs', async (nvmlPids, t) => {
  const m = simulated(t, { ...twoCards, nvmlPids });
  const result = await runChurn({
    env: m.bareEnv(),
    shim: checkedShim(),
    seed,
    seconds: 0,
    processes: 6,
    spread: true,
  });
  expect(result.failures, `seed ${seed}`).toEqual([]);
  expect(result.cards.map(({ uuid }) => uuid)).toEqual(m.sim.truth().cards.map(({ uuid }) => uuid));
});

test('small arrays stay within the limit, though NVML has no figure for processes', async (t) => {
  const env = simulated(t, { nvmlPids: 'zero' }).bareEnv();
  const allocators = ['array', 'mipmap'] as const;
  const { failures } = await runChurn({
    env,
    shim: checkedShim(),
    seed,
    seconds: 0,
    processes: 16,
    allocators,
    disturb: false,
    timeoutSeconds: 10,
  });
  // With nothing to measure by, the charge may stay high.
  expect(failures.filter(({ kind }) => kind !== 'leak')).toEqual([]);
});

test.for([
  ['hang', { action: 'hang' }],
  ['crash', { action: 'kill' }],
  ['error', { fail: 999, times: 0 }],
] as const)('churn reports a driver’s %s', async ([kind, fault], t) => {
  const m = simulated(t);
  m.sim.fault({ call: 'cuMemAllocManaged', ...fault });
  const timeoutSeconds = kind === 'hang' ? 5 : 60;
  const result = await runChurn({ ...brief, env: m.bareEnv(), disturb: false, timeoutSeconds });
  expect(result).toMatchObject({ passed: false, failures: [{ kind }] });
  expect(await m.used()).toBe(0);
});

test('churn reports a false refusal', async (t) => {
  const m = simulated(t);
  m.sim.fault({ call: 'cuMemAllocManaged', fail: 2, times: 0 });
  const { failures } = await runChurn({ ...brief, env: m.bareEnv() });
  expect(failures).toMatchObject([{ kind: 'false-refusal' }]);
});

test('churn reports an overshoot', async (t) => {
  const m = simulated(t);
  const { cuda } = m.bare();
  await cuda.start();
  const onProgress = () => cuda.alloc(GiB); // which it can't tell from its own group
  const { failures } = await runChurn({ ...brief, env: m.bareEnv(), onProgress });
  expect(failures).toMatchObject([{ kind: 'overshoot' }]);
});

test('churn reports a leak', async (t) => {
  const m = simulated(t);
  const { cuda } = m.bare();
  await cuda.start();
  const { value } = await cuda.alloc(2 * MiB);
  const onProgress = () => cuda.free(value); // so the group seems to hold less than it is charged
  const { failures } = await runChurn({ ...brief, env: m.bareEnv(), timeoutSeconds: 8, onProgress });
  expect(failures).toMatchObject([{ kind: 'leak' }]);
});

test('an aborted run leaves no process behind', async (t) => {
  const m = simulated(t);
  const controller = new AbortController();
  const run = runChurn({ ...brief, env: m.bareEnv(), seconds: 600, signal: controller.signal });
  await eventually(() => m.sim.truth().cards[0]!.processes.length).toBeGreaterThan(1);
  controller.abort(new Error('enough'));
  await expect(run).rejects.toThrow('enough');
  expect(m.sim.truth().cards[0]!.processes).toEqual([]);
});

test.for([
  [{ processes: 0 }, /processes must be/],
  [{ threads: 65 }, /threads must be/],
  [{ seconds: Number.NaN }, /seconds must be/],
  [{ allocators: ['heap'] as never }, /'heap' is not an allocator/],
  [{ device: 1 }, /no card 1/],
  [{ processes: 100 }, /Use fewer processes/],
] as const)('churn refuses %o', async ([options, message], t) => {
  await expect(runChurn({ env: simulated(t).bareEnv(), ...options })).rejects.toThrow(message);
});
