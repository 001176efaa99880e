// Ordinary ways to start a program that must not give it a second quota, or none.
import { appendFileSync, chownSync, mkdirSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, type TestContext, test } from 'vitest';
import { bin, write } from '../cli/helpers';
import { eventually, GiB, granted, MiB, simulated } from '../support';
import { environmentOf, expectMost, forked, started } from './support';
import { expectWithNewJob, type JobOptions, UIDS, Workstation } from './workstation';

const SETPRIV = `setpriv --reuid=${UIDS.first} --regid=${UIDS.first} --clear-groups`;

describe.for([
  ['--memory 2GiB', ''],
  ['--group team --memory 2GiB', ''],
  ['--group team', 'set-limit 2GiB --group team'],
  ['', 'set-limit 2GiB'],
])('a change of user under root’s `run %s` keeps the quota', ([options, before]) => {
  test('by setpriv, as gosu makes it, and by setuid()', async (t) => {
    const w = await Workstation.boot(t);
    if (before) await w.must('root', before);
    const parent = w.spawn('root', { under: `vgpu-ctl run ${options} --`, forks: 1 });
    const dropped = { cuda: await forked(parent) };
    const env = environmentOf(parent);

    // It is the first to use the GPU, so root has made nothing for it but what `run` did.
    const first = await w.start('root', { env, under: SETPRIV });
    await expectMost(w.m, [first], 2 * GiB);
    await granted((await started(parent)).cuda.alloc(512 * MiB));
    await expectMost(w.m, [first], 2 * GiB);

    // gosu is static, so no hook sees its exec. It also changes HOME.
    const second = await w.start('second', { env: { ...env, HOME: w.home('second') } });
    await expectMost(w.m, [second], 2 * GiB);

    expect((await dropped.cuda.caller.call('setuid', UIDS.second)).status).toBe(0);
    await dropped.cuda.start();
    await expectMost(w.m, [dropped], 2 * GiB);
    await first.agent.kill();
    await expectMost(w.m, [dropped, second, parent], 2 * GiB);
  });
});

test('root sees and limits a group that only a job with a changed user has joined', async (t) => {
  const w = await Workstation.boot(t);
  const job = await w.start('root', { under: `vgpu-ctl run --group team -- ${SETPRIV}` });
  const listed = async () => JSON.parse(await w.must('root', 'status --json')).groups;
  expect(await listed()).toMatchObject([{ name: 'team', processes: [{ pid: job.agent.pid }] }]);
  await w.must('root', 'set-limit 2GiB --group team');
  await expectMost(w.m, [job], 2 * GiB);

  await job.agent.stop();
  await w.must('root', 'unset-limit --group team');
  expect(await listed()).toEqual([]);
  expect(w.m.ledgers()).toEqual([]);
});

test.for(['set-limit 2GiB', 'set-limit 2GiB --each-user'])('`unshare -r` stays under `%s`', async (command, t) => {
  const w = await Workstation.boot(t);
  await w.install();
  await w.must(command.includes('each-user') ? 'root' : 'first', command);
  const inside = await w.start('first', { under: 'unshare -r' });
  await expectMost(w.m, [inside, await w.start('first')], 2 * GiB);
});

const HIDING = ['unshare -U', 'unshare -r unshare -r', `unshare -r unshare --map-user=${UIDS.second}`];

/** Neither this nor any other variable of the job's names an account. */
const NAMELESS = { HOME: '/nonexistent' };

describe('a user whose number a namespace hides', () => {
  async function limitedEach(t: TestContext): Promise<Workstation> {
    const w = await Workstation.boot(t);
    await w.install();
    await w.must('root', 'set-limit 2GiB --each-user');
    await w.must('root', 'set-limit none --user root');
    return w;
  }

  async function expectRefusal(w: Workstation, options: JobOptions): Promise<void> {
    const job = w.spawn('first', options);
    expect(await job.cuda.call('cuInit', 0)).not.toBe(0);
    expect(job.stderr().match(/^vgpu: .*/gm)).toEqual([expect.stringMatching(/user namespace hides.*set USER/)]);
  }

  test('keeps the one quota, known by the home of the account that HOME, USER or LOGNAME names', async (t) => {
    const w = await limitedEach(t);
    const jobs = [];
    for (const under of [...HIDING, `unshare --map-user=${UIDS.second} --map-group=1 unshare -r`])
      jobs.push(await w.start('first', { under }));
    for (const name of ['USER', 'LOGNAME'])
      await expectWithNewJob(w, 'first', 2 * GiB, 0, { under: 'unshare -U', env: { ...NAMELESS, [name]: 'first' } });
    await expectMost(w.m, [...jobs, await w.start('first')], 2 * GiB);
  });

  test('is not taken for an account whose home is the root folder, as nobody’s is on RHEL', async (t) => {
    const w = await Workstation.boot(t);
    appendFileSync(w.path('etc', 'passwd'), 'nobody:x:65534:65534::/:/sbin/nologin\n');
    await w.install();
    await w.must('root', 'set-limit 2GiB --each-user');
    await expectMost(w.m, [await w.start('root'), await w.start('root', { under: 'unshare -U' })], 2 * GiB);
  });

  test('keeps a limit of their own, and cannot change the one for all users', async (t) => {
    const w = await Workstation.boot(t);
    await w.install('--memory 3GiB');
    expect(await w.execute('first', 'unshare -U vgpu-ctl set-limit 2GiB'.split(' '))).toMatchObject({ code: 0 });
    await expectWithNewJob(w, 'second', 3 * GiB);
    await expectMost(w.m, [await w.start('first'), await w.start('first', { under: 'unshare -U' })], 2 * GiB);
  });

  test('gets no GPU where no account is named, or only that of another', async (t) => {
    const w = await limitedEach(t);
    for (const under of HIDING) await expectRefusal(w, { under, env: NAMELESS });
    await expectRefusal(w, { under: 'unshare -U', env: { HOME: w.home('second'), USER: 'root', LOGNAME: 'second' } });
    expect(await w.m.used()).toBe(0);
  });

  test('is refused only while some limit may be theirs', async (t) => {
    const w = await Workstation.boot(t);
    const hidden = { under: 'unshare -U', env: NAMELESS };
    await w.install();
    await w.must('root', 'set-limit 2GiB --user second');
    await w.must('root', 'set-limit none --each-user');
    await expectWithNewJob(w, 'first', w.m.cardBytes, 0, hidden);
    await w.must('root', 'set-limit 2GiB --user first');
    await expectRefusal(w, hidden);
  });

  test('is warned, and limited, when a limit for each user comes while the job runs', async (t) => {
    const w = await Workstation.boot(t);
    await w.install();
    const job = await w.start('first', { under: 'unshare -U', env: NAMELESS });
    await w.must('root', 'set-limit 2GiB --each-user');
    await eventually(job.stderr).toMatch(/user namespace hides/);
    await eventually(async () => (await job.cuda.memoryInfo()).total).toBe(2 * GiB);
    await expectMost(w.m, [job], 2 * GiB);
  });
});

test('a user who queues under `unshare -r` takes no file of root’s', async (t) => {
  const w = await Workstation.boot(t);
  expect(await w.execute('first', 'unshare -r vgpu-ctl run --reserve 1GiB -- true'.split(' '))).toMatchObject({
    code: 0,
  });
  expect(readdirSync(w.path('shm')).filter((name) => name.endsWith('.gate'))).toEqual([`vgpu-${UIDS.first}.gate`]);
});

test.for(['first', 'root'] as const)('another user’s folder under %s’s name is passed by', async (user, t) => {
  const w = await Workstation.boot(t);
  const taken = [`vgpu-${UIDS[user]}`, `vgpu-${UIDS[user]}-1`];
  for (const name of taken) {
    mkdirSync(w.path('shm', name), 0o777);
    chownSync(w.path('shm', name), UIDS.second, UIDS.second);
  }
  const under = 'vgpu-ctl run --group team --memory 2GiB --';
  const jobs = [await w.start(user, { under })];
  if (user === 'root') jobs.push(await w.start(user, { under: `${under} ${SETPRIV}` }));
  for (const name of taken) w.removeFromShm(name);
  jobs.push(await w.start(user, { under }));
  await expectMost(w.m, jobs, 2 * GiB);
  await w.must(user, 'set-limit 3GiB --group team');
  await expectMost(w.m, jobs, 3 * GiB);
});

describe('a sandbox with a /dev/shm of its own, as bwrap makes', () => {
  const sandbox = (options: string) => [
    ...`vgpu-ctl run ${options} -- unshare --mount sh -ec`.split(/ +/),
    'mount -n -t tmpfs sandbox /dev/shm; exec "$0"',
  ];

  test.for([
    ['--group team --memory 2GiB', '', /team/],
    ['--group team', 'set-limit 2GiB --group team', /team/],
    ['--memory 2GiB', '', /private-\d+/],
  ] as const)('is refused by name under `run %s`', async ([options, before, name], t) => {
    const w = await Workstation.boot(t);
    if (before) await w.must('root', before);
    const job = w.spawn('root', { under: sandbox(options) });
    expect(await job.cuda.call('cuInit', 0)).not.toBe(0);
    expect(job.stderr().match(/^vgpu: .*/gm)).toEqual([expect.stringMatching(name)]);
    await job.cuda.start().catch(() => {});
    expect(await w.m.used()).toBe(0);
  });

  test('works under a run that has no limit', async (t) => {
    const w = await Workstation.boot(t);
    await expectMost(w.m, [await w.start('root', { under: sandbox('--group team') })], w.m.cardBytes);
  });
});

describe('the limit of an image’s vgpu.conf holds', () => {
  test('with `LD_PRELOAD=$(vgpu-ctl path)`, or the package’s own library, beside /etc/ld.so.preload', async (t) => {
    const w = await Workstation.boot(t);
    await w.install('--memory 2GiB');
    await granted((await w.start('second')).cuda.alloc(512 * MiB));
    for (const LD_PRELOAD of [(await w.must('first', 'path')).trim(), w.shim])
      for (const route of ['link', 'dlsym'] as const)
        await expectWithNewJob(w, 'first', 2 * GiB, 0, { env: { LD_PRELOAD }, route });
  });

  test('with `LD_PRELOAD=$(vgpu-ctl path)` where the image sets LD_PRELOAD', async (t) => {
    const m = simulated(t);
    const { folder, env } = m.install();
    write(join(folder, 'vgpu.conf'), 'CUDA_DEVICE_MEMORY_LIMIT=2GiB\n');
    await granted((await m.start(env)).cuda.alloc(512 * MiB));
    const wrapper = ['sh', '-c', 'LD_PRELOAD=$("$0" path) exec "$1"', bin];
    await expectMost(m, [await m.start(env, { wrapper })], 2 * GiB);
  });
});
