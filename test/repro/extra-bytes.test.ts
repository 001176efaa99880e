// A card's use runs some MiB above its processes' figures. No verdict may blame the shim for that.
import { expect, test } from 'vitest';
import { GiB, MiB } from '../support/target';
import { workbench } from './workbench';

const bench = workbench();
const CHURN = ['repro', 'churn', '--json', '--seconds', '0', '--processes', '3', '--threads', '2', '--timeout', '20'];
const extra = { profile: 'h100', cardExtraBytes: 40 * MiB, processExtraBytes: 30 * MiB };

test('churn is exact on the simulator', () => {
  expect(bench.cli(CHURN, bench.asReal(extra)).json).toMatchObject({ verdict: 'pass', reason: '' });
});

test('churn judges a GPU by its own processes', () => {
  const { json } = bench.cli(CHURN, bench.disguised(extra).env);
  expect(json).toMatchObject({ verdict: 'pass', reason: '' });
  expect(json.peakBytes).toBeLessThanOrEqual(json.limitBytes);
});

test.for(['own', 'host', 'sandbox'])('the benchmark finds the limit held, with %s PIDs', (nvmlPids) => {
  const { rows } = bench.cli(
    ['bench', '--json', '--only', 'hold-linear,hold-managed'],
    bench.disguised({ ...extra, nvmlPids }).env,
  ).json;
  const held = rows.map(({ cells }) => cells['vgpu-ctl'].figure);
  expect(held).toEqual([held[0], held[0]]);
  expect(held[0]).toBeLessThanOrEqual(GiB);
  expect(held[0]).toBeGreaterThan(GiB - 32 * MiB);
});

test('doctor finds that a limit holds', () => {
  const { checks } = bench.cli(['doctor', '--json'], bench.disguised(extra).env).json;
  expect(checks.filter(({ name }) => /^(cuda|nvml)$/.test(name))).toMatchObject([{ status: 'ok' }, { status: 'ok' }]);
});
