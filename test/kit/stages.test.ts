// The parts of the kit that a run on the simulator does not reach.
import { join } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { stageBudgetMs } from '../../lib/diagnostics/kit/budget';
import { STAGES } from '../../lib/diagnostics/kit/stages';
import { lanesFor, runTests } from '../../lib/diagnostics/kit/stages/tests';
import { tryEgl } from '../../lib/diagnostics/repro/egl';
import { workbench } from '../repro/workbench';
import { GiB } from '../support/target';

const bench = workbench();
afterEach(() => vi.unstubAllEnvs());

test.for([
  ['all run out of time', [1, 1, 1, 1, 1]],
  ['the early ones end at once', [0, 0, 0, 1, 1]],
] as const)('every stage has its share, within 8 minutes and 20 in all, when %s', ([, used]) => {
  const stages = Object.values(STAGES);
  let spentMs = 0;
  for (const [index, stage] of stages.entries()) {
    const budgetMs = stageBudgetMs(stage, stages.slice(index + 1), 20, spentMs);
    expect(budgetMs).toBeGreaterThan(0.85 * stage.minutes * 60_000);
    expect(budgetMs).toBeLessThan(8 * 60_000);
    spentMs += used[index]! * (budgetMs + 6000); // its processes may ignore SIGTERM, and then be slow to die
  }
  expect(spentMs).toBeLessThan(20 * 60_000);
});

test.for([
  [true, 79, 16, 8],
  [true, 23, 16, 2],
  [true, 7, 16, 1],
  [true, 79, 2, 2],
  [false, 79, 16, 1],
] as const)(
  'with own figures %s, %i GiB free and %i cores, %i shards run at once',
  ([ownFigures, free, cores, lanes]) => {
    expect(lanesFor({ ownFigures, freeBytes: free * GiB } as never, cores)).toBe(lanes);
  },
);

/** Tests of test/gpu, with a stand-in for CuPy. The pattern keeps real frameworks off the simulator. */
async function onCard(file: string, pattern: string, env = {}) {
  const all = { ...bench.disguised({ profile: 'h100' }).env, PYTHONPATH: join(__dirname, 'stand-ins'), ...env };
  for (const [name, value] of Object.entries(all)) vi.stubEnv(name, value);
  const updates = [];
  const job = { send: (update) => updates.push(update) };
  await runTests(job as never, 'limits', `test/gpu/${file}.test.ts`, ['-t', pattern, '--sequence.concurrent']);
  expect(updates.at(-1)).toEqual({ ended: 'limits' });
  return updates.flatMap(({ check }) => (check && new RegExp(pattern).test(check.name) ? check : []));
}

test('frameworks that run at once are each judged by their own figure', async () => {
  const checks = await onCard('frameworks', 'CuPy, (its own|a CUDA)');
  expect(checks).toMatchObject(Array(2).fill({ outcome: 'passed', detail: expect.stringContaining("process's peak") }));
  expect(checks.map(({ figures }) => figures.computeHeldMs > 0).sort()).toEqual([false, true]);
});

test.for([
  [{ FLAW: 'overshoot' }, 'failed', 'to be less than or equal to'],
  [{ FLAW: 'wrong' }, 'failed', 'result: 8'],
  [{ FLAW: 'broken' }, 'not run', 'with no shim too: it ended with status 1: ImportError: libnvrtc.so'],
  [{ VGPU_TEST_PYTHON: 'no-such-python' }, 'not run', 'there is no no-such-python'],
] as const)('a framework with %o is %s', async ([env, outcome, detail]) => {
  expect(await onCard('frameworks', 'CuPy, its own', env)).toMatchObject([
    { outcome, detail: expect.stringContaining(detail) },
  ]);
});

test.for([
  ['', 'passed'],
  ['blind', 'failed'],
])('on two cards, a framework with the flaw "%s" has %s the test of placement', async ([FLAW, outcome]) => {
  const { env } = bench.disguised({ cards: [{ bytes: 24 * GiB }, { bytes: 24 * GiB }] });
  const PYTHONPATH = join(__dirname, 'stand-ins', 'placement');
  expect(await onCard('placement', 'torch sees', { ...env, PYTHONPATH, FLAW })).toMatchObject([{ outcome }]);
});

test("Mesa's EGL does not stand in for a card's, so that test is not run", async () => {
  expect(await onCard('repros', 'EGL, with CUDA: true')).toMatchObject([
    { outcome: 'not run', detail: expect.stringContaining('EGL does not list the card') },
  ]);
});

test('textures that the shim does not come to charge are found', async () => {
  const result = await tryEgl({ simulate: true, env: bench.environment({ CUDA_DISABLE_CONTROL: 'true' }), cuda: true });
  expect(result).toMatchObject({ chargedBytes: 0, undercharged: true });
});
