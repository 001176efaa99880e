// Jobs keep their limits and their charges when their files go, or when they look for them in another place.
import { describe, expect, test } from 'vitest';
import { hamiPod, TWO_CARDS } from '../cli/helpers';
import { eventually, expectRoom, GiB, granted, isStopped, limited, MiB, simulated } from '../support';
import { DAMAGES, environmentOf, expectMost, mappedLedgers, runs, started, ticks } from './support';
import { expectWithNewJob, UIDS, Workstation } from './workstation';

describe('a job with another HOME gets the saved limit', () => {
  test.for(['default', 'team'])('of %s, after a reboot', async (group, t) => {
    const w = await Workstation.boot(t);
    await w.must('first', `set-limit 2GiB --group ${group}`);
    for (const HOME of [w.path('nowhere'), w.home('second'), undefined]) {
      w.emptyShm();
      await expectWithNewJob(w, 'first', 2 * GiB, 0, { env: { HOME, LD_PRELOAD: w.shim, VGPU_GROUP: group } });
    }
  });

  test('after its ledger was deleted', async (t) => {
    const w = await Workstation.boot(t);
    await w.must('first', 'set-limit 2GiB');
    const job = await w.start('first', { env: { HOME: w.path('nowhere'), LD_PRELOAD: w.shim } });
    w.emptyShm();
    await ticks(w.m, [job]);
    await expectMost(w.m, [job], 2 * GiB);
  });

  test('that was saved last, from whichever home', async (t) => {
    const w = await Workstation.boot(t);
    const homes = [{}, { HOME: `${w.home('first')}/project` }];
    const expectInBoth = async (bytes: number) => {
      for (const home of homes) {
        w.emptyShm();
        await expectWithNewJob(w, 'first', bytes, 0, { env: { ...home, LD_PRELOAD: w.shim } });
      }
    };
    await w.must('first', 'set-limit 2GiB', homes[1]);
    await expectInBoth(2 * GiB);
    await w.must('first', 'set-limit 3GiB', homes[0]);
    await expectInBoth(3 * GiB);
    await w.must('first', 'unset-limit', homes[1]);
    await expectInBoth(w.m.cardBytes);
  });
});

describe('when the user’s folder in /dev/shm is deleted in use, as at a logout', () => {
  test('a run goes on, with its limits, and its later processes share them', async (t) => {
    const w = await Workstation.boot(t);
    await w.must('first', 'set-limit 6GiB');
    const job = await w.start('first', { under: 'vgpu-ctl run --memory 2GiB --' });
    const group = `private-${job.agent.pid}`;
    await w.must('first', `set-limit 3GiB --group ${group}`);
    const block = await granted(job.cuda.alloc(GiB));

    w.removeFromShm(`vgpu-${UIDS.first}`);
    await ticks(w.m, [job]);
    const later = await w.start('first', { env: environmentOf(job) });
    await expectMost(w.m, [later], 3 * GiB);
    await expectMost(w.m, [await w.start('first', { under: 'vgpu-ctl run --' })], 6 * GiB);
    expect(await job.cuda.free(block)).toBe(0);
    await w.must('first', `set-limit 1GiB --group ${group}`);
    await expectRoom(later.cuda, GiB - 2 * w.m.context);
  });

  test.for(['--memory 2GiB', '--group team --memory 2GiB'])(
    '`run %s` can still begin to use the GPU',
    async (run, t) => {
      const w = await Workstation.boot(t);
      const job = w.spawn('first', { under: `vgpu-ctl run ${run} --` });
      await job.agent.call('getpid');
      w.emptyShm();
      await expectMost(w.m, [await started(job)], 2 * GiB);
    },
  );
});

describe.for(Object.keys(DAMAGES))('a ledger that is %s in use', { concurrent: true }, (damage) => {
  test.for([
    ['set-limit', {}, []],
    ['the environment', limited('3GiB'), []],
    ['a run’s resize', {}, runs('--memory 2GiB')],
  ] as const)('comes back with every charge, and the limit from %s', async ([source, env, wrapper], t) => {
    const m = simulated(t);
    await m.cli('set-limit', source === 'set-limit' ? '3GiB' : '5GiB');
    const first = await m.start(env, { wrapper: [...wrapper] });
    if (wrapper.length > 0) await m.cli('set-limit', '3GiB', '--group', `private-${first.agent.pid}`);
    const jobs = [first, await m.start(environmentOf(first))];
    const early = await granted(first.cuda.alloc(512 * MiB));
    const late = await granted(first.cuda.alloc(768 * MiB));

    for (const ledger of mappedLedgers(first)) DAMAGES[damage]!(ledger);
    expect(await first.cuda.free(early)).toBe(0);
    await ticks(m, jobs);
    await expectMost(m, jobs, 3 * GiB);
    expect(await first.cuda.free(late)).toBe(0);
    await expectMost(m, [await m.start(environmentOf(first))], 3 * GiB);
    await expectMost(m, [await m.start({})], source === 'set-limit' ? 3 * GiB : 5 * GiB);
  });

  test('keeps a pod’s resize, also a second time, and for a later process on another card', async (t) => {
    const m = simulated(t, TWO_CARDS);
    const env = { ...hamiPod(m, 'team', 'pod', 'uid').env, ...limited('2GiB') };
    const first = await m.start(env);
    const [ledger] = mappedLedgers(first);
    await m.cli('set-limit', '3GiB', '--ledger', ledger!);
    for (const each of [damage, 'zeroed']) {
      DAMAGES[each]!(ledger!);
      await ticks(m, [first]);
    }
    await expectMost(m, [first], 3 * GiB);
    for (const card of [0, 1]) await expectMost(m, [await started(m.spawn(env), card)], 3 * GiB, card);
  });
});

test('a job that was stopped while its ledger was deleted does not bring back a limit that has been unset', async (t) => {
  const m = simulated(t);
  await m.cli('set-limit', '2GiB');
  const jobs = [await m.start({}), await m.start({})] as const;
  const { pid } = jobs[1].agent;
  process.kill(pid, 'SIGSTOP');
  await eventually(() => isStopped(pid)).toBe(true);
  DAMAGES.deleted!(mappedLedgers(jobs[0])[0]!);
  await m.tick(jobs[0]);
  await m.cli('unset-limit');
  process.kill(pid, 'SIGCONT');
  await ticks(m, [...jobs]);
  await expectMost(m, [...jobs], m.cardBytes);
});
