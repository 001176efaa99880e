// No workload asks a card for more managed memory than it has free, even under a library that refuses nothing.
import { spawnSync } from 'node:child_process';
import { expect, test } from 'vitest';
import { workloadPath } from '../../lib/core/paths';
import { runChurn } from '../../lib/diagnostics/repro/churn/run';
import { GiB, MiB } from '../support/target';
import { workbench } from './workbench';

const bench = workbench();
const idle = bench.compile('nvoptix.c', 'libidle.so');

function card(bytes: number, options = {}) {
  const { machine, env } = bench.disguised({ cards: [{ bytes }], ...options });
  machine.fault({ call: 'cuMemAllocManaged', action: 'count', times: 0 });
  const seen = () => ({ asks: machine.truth().faults[0]!.seen, overasks: machine.truth().cards[0]!.managedOverasks });
  return { env, seen };
}

const CHURN = ['repro', 'churn', '--json', '--seconds', '0', '--processes', '2', '--threads', '4'];

test('churn leaves managed memory out on a card that its threads could overfill, and says so', () => {
  const { env, seen } = card(2 * GiB);
  const { json } = bench.cli([...CHURN, '--shim', idle], env);
  expect(json).toMatchObject({ verdict: 'fail', notes: [expect.stringContaining('Managed memory was left out')] });
  expect(seen()).toEqual({ asks: 0, overasks: 0 });
});

test('churn uses it where there is room for all that they could ask for', () => {
  const { env, seen } = card(12 * GiB);
  expect(bench.cli([...CHURN, '--shim', idle], env).json).toMatchObject({ verdict: 'fail', notes: [] });
  expect(seen().asks).toBeGreaterThan(0);
  expect(seen().overasks).toBe(0);
});

test('churn of managed memory alone is refused on a small card', async () => {
  const run = runChurn({ env: bench.environment(card(2 * GiB).env), processes: 2, allocators: ['managed'] });
  await expect(run).rejects.toThrow('could overfill the card');
});

test.for([1.5 * GiB, 2.5 * GiB])('the benchmark holds no more than is free on a card of %i bytes', (bytes) => {
  const { env, seen } = card(bytes, { contextBytes: 600 * MiB });
  const { status, stderr } = bench.cli(['bench', '--only', 'hold-managed', '--peer', idle], env);
  expect([status, stderr]).toEqual(
    bytes < 2 * GiB ? [2, expect.stringContaining('too small')] : [0, expect.any(String)],
  );
  expect(seen().overasks).toBe(0);
});

test.for(['hold blocks=100', 'allocate bytes=536870912 threads=2 processes=2'])('bench %s, by hand, refuses', (job) => {
  const { env, seen } = card(2 * GiB);
  const args = [...job.split(' '), 'allocator=managed'];
  const { status, stderr } = spawnSync(workloadPath('bench'), args, { env, encoding: 'utf8' });
  expect(status).not.toBe(0);
  expect(stderr).toContain('more managed memory than is free');
  expect(seen().asks).toBe(0);
});
