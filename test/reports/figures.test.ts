// What a report says, and what --strict makes of it, against the driver's figures.
import { spawnSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { prepareLaunch } from '../../lib';
import { spellLimit, suggestLimit } from '../../lib/quota/launch/suggestion';
import { launch, OOM, stateFiles, TWO_CARDS } from '../cli/helpers';
import { GiB, granted, loadBallast, MiB, type Program, simulated } from '../support';
import { deleteFolders, openRun, readReport, reportPath } from './support';

const ENDINGS = {
  exit: ({ agent }: Program) => agent.stop(),
  _exit: ({ agent }: Program) => agent.call('_exit', 0).catch(() => agent.stop()),
  kill: ({ agent }: Program) => agent.kill(),
};

test.for(['exit', '_exit', 'kill'] as const)(
  'the peak is true when ranks take memory in turn, and %s',
  async (how, t) => {
    const m = simulated(t);
    const run = await openRun(t, m, `--report ${reportPath(m)}`);
    const [lasting, ...ranks] = await Promise.all(Array.from({ length: 5 }, () => m.start(run.env)));
    for (const rank of ranks) {
      await granted(rank.cuda.alloc(GiB));
      await ENDINGS[how](rank);
    }
    expect(await m.peak()).toBe(5 * m.context + GiB);
    expect((await m.status('--group', 'default')).cards).toMatchObject([{ peakBytes: await m.peak() }]);
    await lasting!.agent.stop();
    await run.finish();
    const [card] = readReport(m).cards;
    expect(card).toMatchObject({ peakBytes: await m.peak(), users: 5, wasPastLimit: false });
  },
);

test('a report has the duration, and the use and the limit over time, for each card', async (t) => {
  const m = simulated(t, TWO_CARDS);
  await m.cli('set-limit', '4g');
  const before = Date.now();
  const run = await openRun(t, m, `--report ${reportPath(m)}`);
  const began = Date.now();
  const [program, other] = [await m.start(run.env), await m.start({ ...run.env, CUDA_VISIBLE_DEVICES: '1' })];
  const block = await granted(program.cuda.alloc(2 * GiB));
  await m.tick(program);
  await program.cuda.free(block);
  await m.cli('set-limit', '3g');
  await m.tick(program);
  await m.tick(program);
  const [last, elsewhere] = [await m.used(), await m.used(1)];
  await Promise.all([program.agent.stop(), other.agent.stop()]);
  const ending = Date.now();
  await run.finish();

  const { durationMs, cards, ...report } = readReport(m);
  expect(durationMs).toBeGreaterThanOrEqual(ending - began);
  expect(durationMs).toBeLessThanOrEqual(Date.now() - before);
  expect(report).toMatchObject({ suggestedLimit: '2816MiB', suggestionIsLowerBound: false });
  expect(cards[0]!.history).toContainEqual(
    expect.objectContaining({
      usedBytes: await m.peak(),
      kindBytes: { linear: 2 * GiB, overhead: m.context },
      limitBytes: 4 * GiB,
    }),
  );
  expect(cards[0]!.history.at(-1)).toMatchObject({ usedBytes: last, limitBytes: 3 * GiB });
  expect(cards[1]!.history.at(-1)).toMatchObject({ usedBytes: elsewhere });
  expect(readFileSync(reportPath(m), 'utf8').match(/^ +\{ "fromMs".*\},?$/gm)).toHaveLength(
    cards.flatMap(({ history }) => history).length,
  );
});

test('after a refusal the suggested limit is a lower bound, under which that allocation fits', async (t) => {
  const m = simulated(t);
  const attempt = async (limit: string) => {
    const { cuda, agent } = await launch(m, `--memory ${limit} --report ${reportPath(m)}`);
    await granted(cuda.alloc(512 * MiB));
    const { status } = await cuda.alloc(3 * GiB);
    await agent.stop();
    return { status, ...readReport(m) };
  };
  const first = await attempt('1g');
  expect(first).toMatchObject({ status: OOM, suggestionIsLowerBound: true });
  expect(first.cards[0]!.history.filter(({ refusals }) => refusals > 0)).toMatchObject([{ refusals: 1 }]);
  expect(await attempt(first.suggestedLimit!)).toMatchObject({
    status: 0,
    suggestionIsLowerBound: false,
    suggestedLimit: first.suggestedLimit,
  });
});

test.for([
  [300 * MiB, 0, '384MiB'],
  [GiB, 0, '1280MiB'],
  [10 * GiB, 0, '11GiB'],
  [23 * GiB, 0, '24GiB'],
  [30 * GiB, 0, '33GiB'],
  [0, 300 * MiB, '384MiB'],
  [GiB, 100 * GiB, '1280MiB'],
] as const)(
  'on a card of 24 GiB, a peak of %i and a refusal of %i suggest %s',
  ([peakBytes, requestedBytes, limit]) => {
    const lastRefusals = [{ usedBytes: 5 * GiB, requestedBytes }] as never;
    expect(spellLimit(suggestLimit({ peakBytes, cardBytes: 24 * GiB, lastRefusals })!)).toBe(limit);
  },
);

describe('--strict fails a run that unseen memory took past its limit', () => {
  test.for([
    ['exit', 'at once'],
    ['_exit', 'after a tick'],
    ['kill', 'after a tick'],
    ['kill', 'after a query'],
  ] as const)('and that ends by %s %s', async ([how, when], t) => {
    const m = simulated(t);
    const run = await openRun(t, m, `--memory 2g --strict --report ${reportPath(m)}`);
    const program = await m.start(run.env);
    await loadBallast(program, 10 * GiB);
    if (when === 'after a tick') await m.tick(program);
    if (when === 'after a query') await program.cuda.memoryInfo();
    await ENDINGS[how](program);
    expect(await m.peak()).toBeGreaterThan(10 * GiB);
    expect(await run.finish()).toBe(1);
    expect(run.output()).toMatch(/--strict: the command was past its limit of 2 GiB for .*, and held 10.29 GiB/);
    expect(readReport(m)).toMatchObject({ refusals: 0, cards: [{ peakBytes: await m.peak(), wasPastLimit: true }] });
  });

  test('for a while, and says for how long', async (t) => {
    const m = simulated(t);
    const run = await openRun(t, m, `--memory 2g --strict --report ${reportPath(m)}`);
    const program = await m.start(run.env);
    const module = await loadBallast(program, 3 * GiB);
    await m.tick(program);
    await m.tick(program);
    await program.cuda.must('cuModuleUnload', module);
    for (let i = 0; i < 2; i++) await m.tick(program);
    await program.agent.stop();
    expect(await run.finish()).toBe(1);
    const {
      cards: [card],
      durationMs,
    } = readReport(m);
    // Two whole ticks came while it was past the limit, and two afterwards.
    expect(card!.pastLimitMs).toBeGreaterThanOrEqual(1000);
    expect(card!.pastLimitMs).toBeLessThanOrEqual(durationMs - 1000);
    expect(card!.history.at(-1)).toMatchObject({ wasPastLimit: false, usedBytes: m.context });
  });
});

test('--strict passes processes that hand the whole of their limit back and forth, and a limit lowered afterwards', async (t) => {
  const m = simulated(t);
  await m.cli('set-limit', `${m.limit(GiB, 2) / MiB}m`);
  const run = await openRun(t, m, '--strict');
  const programs = [await m.start(run.env), await m.start(run.env)];
  for (const end = Date.now() + 1200; Date.now() < end; )
    for (const { cuda } of programs) await cuda.free(await granted(cuda.alloc(GiB)));
  for (const { agent } of programs) await agent.stop();
  expect(await m.peak()).toBe(m.limit(GiB, 2));
  await m.cli('set-limit', '512m');
  expect(await run.finish()).toBe(0);
});

describe.for(['run', 'the API'] as const)('with %s, a report outlives the folder', (door) => {
  test.for([
    ['before', false],
    ['during', false],
    ['after', false],
    ['before, during and after', true],
  ] as const)('deleted %s the use of the GPU', async ([when, isRefused], t) => {
    const m = simulated(t);
    const run = door === 'run' ? await openRun(t, m, `--memory 2g --strict --report ${reportPath(m)}`) : undefined;
    const api = run ? undefined : prepareLaunch({ env: m.bareEnv(), memory: '2g', measure: true });
    if (when.includes('before')) deleteFolders(m);
    const program = await m.start((run ?? api)!.env);
    await program.cuda.free(await granted(program.cuda.alloc(GiB)));
    if (isRefused) {
      expect((await program.cuda.alloc(2 * GiB)).status).toBe(OOM);
      await m.tick(program);
    }
    if (when.includes('during')) {
      deleteFolders(m);
      await m.tick(program);
      await granted(program.cuda.alloc(GiB + 256 * MiB));
      if (isRefused) await m.tick(program);
    }
    await program.agent.stop();
    if (when.includes('after')) deleteFolders(m);

    if (run) expect(await run.finish(), run.output()).toBe(isRefused ? 1 : 0);
    api?.release();
    const report = api?.report() ?? readReport(m);
    const lastRefusals = isRefused ? [{ limitBytes: 2 * GiB, holders: [{ pid: program.agent.pid }] }] : [];
    expect(report).toMatchObject({
      sawGpu: true,
      refusals: lastRefusals.length,
      cards: [{ peakBytes: await m.peak(), memoryLimitBytes: 2 * GiB, users: 1, wasPastLimit: false, lastRefusals }],
    });
    expect(Math.max(...report.cards[0]!.history.map(({ usedBytes }) => usedBytes))).toBe(await m.peak());
    expect(stateFiles(m)).toEqual([]);
  });
});

test('a report outlives a ledger that is zeroed', async (t) => {
  const m = simulated(t);
  const run = await openRun(t, m, `--memory 2g --strict --report ${reportPath(m)}`);
  const program = await m.start(run.env);
  await program.cuda.free(await granted(program.cuda.alloc(GiB)));
  await m.tick(program);
  const ledger = m.ledgers().find((path) => path.includes('private-'))!;
  writeFileSync(ledger, Buffer.alloc(readFileSync(ledger).length), { flag: 'r+' });
  await m.tick(program);
  await program.agent.stop();
  expect(await run.finish()).toBe(0);
  expect(readReport(m)).toMatchObject({ sawGpu: true, cards: [{ peakBytes: await m.peak() }] });
});

test('after release(), report() gives the last figures, and no file is held', async (t) => {
  const m = simulated(t);
  const job = prepareLaunch({ env: m.bareEnv(), memory: '2g', measure: true });
  await m.cli('set-limit', '3g', '--group', job.group.name);
  const { cuda, agent } = await m.start(job.env);
  await granted(cuda.alloc(2 * GiB));
  await agent.stop();
  const openFiles = () => spawnSync('ls', ['-l', `/proc/${process.pid}/fd`], { encoding: 'utf8' }).stdout;
  expect(openFiles()).toContain(job.group.name);
  job.release();
  const last = job.report();
  expect(last.cards).toMatchObject([{ peakBytes: await m.peak(), memoryLimitBytes: 3 * GiB }]);
  await sleep(20);
  job.release();
  expect(job.report()).toEqual(last);
  expect(openFiles()).not.toContain(job.group.name);
});
