// Every limit on a process's path holds, over all of its group's processes and over no others.
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { workloadPath } from '../../lib/core/paths';
import { background, json, launch, TWO_CARDS } from '../cli/helpers';
import { expectRoom, GiB, granted, limited, MiB, simulated } from '../support';
import { expectDenied, expectMost, expectShare, forked, runs, STEADY_LOAD, started } from './support';

describe('a run stays inside set-limit’s limit', () => {
  test.for(['--compute 50', '--memory 12GiB', '--memory none', '--memory 90% --compute 50'])(
    'with %s',
    async (options, t) => {
      const m = simulated(t);
      await m.cli('set-limit', '8GiB');
      await expectMost(m, [await launch(m, options)], 8 * GiB);
    },
  );

  test('and says so when that is the tighter one', async (t) => {
    const m = simulated(t);
    await m.cli('set-limit', '8GiB');
    expect((await launch(m, '--memory 12GiB')).stderr()).toMatch(/8 ?GiB/);
    expect((await launch(m, '--memory 2GiB')).stderr()).not.toMatch(/8 ?GiB/);
  });

  test('on a denied card', async (t) => {
    const m = simulated(t, TWO_CARDS);
    await m.cli('set-limit', 'deny', '--device', '0');
    const job = m.bare({}, { wrapper: runs('--memory 12GiB') });
    await expectDenied(m, job, 0);
    await expectMost(m, [await started(job, 1)], 12 * GiB, 1);
  });

  test('on compute', async (t) => {
    const m = simulated(t);
    await m.cli('set-limit', '--compute', '25');
    for (const options of ['--memory 4GiB', '--compute 80']) {
      const [file, ...args] = [...runs(options), workloadPath('load'), ...STEADY_LOAD];
      background(t, file!, args, m.bareEnv());
    }
    await expectShare(m, 25);
  });

  test('together with other runs, even if that limit comes later', async (t) => {
    const m = simulated(t);
    const jobs = [await launch(m, '--memory 3GiB'), await launch(m, '--memory 3GiB')];
    await expectMost(m, jobs, 6 * GiB);
    await m.cli('set-limit', '4GiB');
    await expectMost(m, jobs, 4 * GiB);
    await expectMost(m, [jobs[0]!], 3 * GiB + m.context);
    await m.cli('unset-limit');
    await expectMost(m, jobs, 6 * GiB);
  });
});

describe('a run inside a run', () => {
  test('has one limit for all its processes, which status shows and set-limit changes', async (t) => {
    const m = simulated(t);
    // The shell stays, so that each run has a PID of its own.
    const wrapper = [...runs('--memory 12GiB'), 'sh', '-c', '"$@"; exit', 'sh', ...runs('--memory 4GiB')];
    const parent = m.bare({}, { wrapper, forks: 2 });
    const jobs = [{ cuda: await forked(parent) }, { cuda: await forked(parent) }, parent];
    for (const { cuda } of jobs) await cuda.start();
    await expectMost(m, jobs, 4 * GiB);

    const [outer, inner] = [parent.agent.pid, (await parent.agent.call('getpid')).status].map((n) => `private-${n}`);
    await m.cli('set-limit', '10GiB', '--group', outer!);
    await expectMost(m, jobs, 4 * GiB);
    expect((await json(m, 'status')).groups).toMatchObject([
      { name: outer, cards: [{ memoryLimitBytes: 10 * GiB }], processes: { length: 3 } },
      { name: inner, parent: outer, cards: [{ memoryLimitBytes: 4 * GiB }], processes: { length: 3 } },
    ]);
    expect(await m.cli('status')).toMatch(new RegExp(`${outer}[^]*10 GiB[^]*${inner}[^]*4 GiB`));

    await m.cli('set-limit', '6GiB', '--group', inner!);
    await expectMost(m, jobs, 6 * GiB);
    await m.cli('set-limit', '16GiB', '--group', inner!);
    await expectMost(m, jobs, 10 * GiB);
  });

  test('is held by the tightest of eight', async (t) => {
    const m = simulated(t);
    const wrapper = runs(...[9, 8, 7, 2, 6, 5, 4, 3].map((size) => `--memory ${size}GiB`));
    await expectMost(m, [await started(m.bare({}, { wrapper }))], 2 * GiB);
  });
});

describe('a general limit covers the cards that its bringer did not see', () => {
  test.for(['run', 'the environment'])('when %s brings it to a named group', async (how, t) => {
    const m = simulated(t, TWO_CARDS);
    const first = { CUDA_VISIBLE_DEVICES: '0' };
    if (how === 'run') await launch(m, '--group g --memory 6GiB', first);
    else await m.start({ ...first, ...limited('6GiB'), VGPU_GROUP: 'g' });
    await expectMost(m, [await launch(m, '--group g', { CUDA_VISIBLE_DEVICES: '1' })], 6 * GiB, 1);
  });
});

describe('a limit in one job’s environment', () => {
  test.for([
    ['none', {}, 24 * GiB],
    ['a higher one', limited('16GiB'), 16 * GiB],
  ] as const)('leaves alone a job that has %s', async ([, env, most], t) => {
    const m = simulated(t);
    const [small, other] = [await m.start(limited('4GiB')), await m.start(env)];
    await expectMost(m, [other], Math.min(most + m.context, m.cardBytes));
    await granted(other.cuda.alloc(10 * GiB));
    await expectRoom(small.cuda, 4 * GiB - m.context);
  });

  test('leaves alone a job that was there first', async (t) => {
    const m = simulated(t);
    const other = await m.start({});
    await granted(other.cuda.alloc(6 * GiB));
    await expectRoom((await m.start(limited('4GiB'))).cuda, 4 * GiB - m.context);
    await granted(other.cuda.alloc(6 * GiB));
  });

  test('is shared by the jobs that bring the same, and an outer set-limit does not raise it', async (t) => {
    const m = simulated(t);
    await m.cli('set-limit', '8GiB');
    const jobs = [await m.start(limited('2GiB')), await m.start(limited('2048m'))];
    await expectMost(m, jobs, 2 * GiB);
    await m.cli('set-limit', '12GiB');
    await expectMost(m, jobs, 2 * GiB);
    await m.cli('set-limit', '1GiB');
    await expectMost(m, jobs, GiB);
  });
});

describe('a descendant stays inside its ancestors’ groups', () => {
  const changes = [
    'CUDA_DEVICE_MEMORY_LIMIT=20GiB',
    'CUDA_DEVICE_MEMORY_LIMIT=',
    'CUDA_DEVICE_MEMORY_LIMIT_0=none',
    'VGPU_GROUP=other',
    'VGPU_GROUP=',
    'VGPU_LEDGER=HOME/own.ledger',
    'VGPU_HOME=HOME/elsewhere',
    '-i',
  ];

  test.for([
    ['a run', runs('--memory 2GiB'), {}],
    ['a limit in the environment', [], limited('2GiB')],
    ['a named group', [], { ...limited('2GiB'), VGPU_GROUP: 'team' }],
  ] as const)('under %s, whatever it sets', async ([, outer, env], t) => {
    const m = simulated(t);
    const driver = Object.entries(m.sim.env).map(([name, value]) => `${name}=${value}`);
    for (const change of changes) {
      const wrapper = [...outer, 'env', change.replace('=HOME', `=${m.home}`), ...driver];
      const job = await m.start(env, { wrapper });
      await expectMost(m, [job], 2 * GiB).catch((error) => expect.fail(`env ${change}: ${error.message}`));
      await job.agent.stop();
    }
  });

  test('and shares their quota', async (t) => {
    const m = simulated(t);
    const env = { ...limited('2GiB'), VGPU_LEDGER: join(m.home, 'pod.ledger') };
    await granted((await m.start(env)).cuda.alloc(512 * MiB));
    const wrapper = ['env', 'VGPU_LEDGER=', 'VGPU_GROUP=mine', ...runs('--memory 8GiB')];
    await expectMost(m, [await m.start(env, { wrapper })], 2 * GiB);
  });
});
