// A shared workstation: what root sets for the machine and for each user, and what the users can do about it.
import { chmodSync, chownSync, mkdirSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, type TestContext, test } from 'vitest';
import { TWO_CARDS, write } from '../cli/helpers';
import { eventually, expectRoom, GiB, granted, limited, MiB, type Program } from '../support';
import { expectDenied, expectMost, expectShare, ticks } from './support';
import { expectWithNewJob, type JobOptions, UIDS, USERS, Workstation } from './workstation';

async function installed(t: TestContext, options = ''): Promise<Workstation> {
  const w = await Workstation.boot(t, TWO_CARDS);
  await w.install(options);
  return w;
}

describe('under an installed vgpu.conf', () => {
  test('a user’s set-limit is for that user alone, and never above the installed limit', async (t) => {
    const w = await installed(t, '--memory 8GiB');
    await w.must('first', 'set-limit 20GiB');
    await expectWithNewJob(w, 'first', 8 * GiB);
    await expectWithNewJob(w, 'second', 8 * GiB);
    await w.must('first', 'set-limit 2GiB');
    await expectWithNewJob(w, 'first', 2 * GiB);
    await expectWithNewJob(w, 'second', 8 * GiB);
  });

  test('root’s set-limit is for everyone, outlives a reboot, and no user undoes it', async (t) => {
    const w = await installed(t, '--memory 8GiB');
    await w.must('root', 'set-limit 4GiB');
    const job = await w.start('second');
    const [ledger] = JSON.parse(await w.must('root', 'status --json --group all-users')).groups.map((g) => g.ledger);
    for (const command of ['set-limit 20GiB', 'unset-limit'])
      for (const group of ['', '--group all-users', `--ledger ${ledger}`]) {
        await w.vgpu('first', `${command} ${group}`);
        await expectMost(w.m, [job], 4 * GiB);
      }
    await job.agent.stop();
    w.emptyShm();
    await expectWithNewJob(w, 'first', 4 * GiB);
    await w.must('root', 'unset-limit');
    await expectWithNewJob(w, 'second', 8 * GiB);
  });

  test.for([
    [20, 4],
    [2, 2],
  ])('a user’s older saved limit of %i GiB for all users holds only for that user', async ([saved, most], t) => {
    const w = await installed(t, '--memory 8GiB');
    await w.must('root', 'set-limit 4GiB');
    const conf = join(w.home('first'), '.config', 'vgpu', 'all-users.conf');
    chownSync(write(conf, `CUDA_DEVICE_MEMORY_LIMIT=${saved}GiB\n`), UIDS.first, UIDS.first);
    await expectWithNewJob(w, 'first', most! * GiB);
    await expectWithNewJob(w, 'second', 4 * GiB);
  });

  test('named groups stay inside its limit', async (t) => {
    const w = await installed(t, '--memory 3GiB');
    await w.must('first', 'set-limit 20GiB --group team');
    const jobs = [
      await w.start('first', { env: { VGPU_GROUP: 'team' } }),
      await w.start('second', { under: 'vgpu-ctl run --group other --memory 20GiB --' }),
    ];
    await expectMost(w.m, jobs, 3 * GiB);
  });
});

describe('root’s limits for users', () => {
  test('--each-user gives every user a quota, root too, inside the machine’s', async (t) => {
    const w = await installed(t, '--memory 5GiB');
    await w.must('root', 'set-limit 2GiB --each-user');
    const jobs: Program[] = [];
    for (const user of USERS) jobs.push(await w.start(user));
    for (const { cuda } of jobs) await expectRoom(cuda, 2 * GiB - w.m.context);
    await expectMost(w.m, jobs.slice(1), 4 * GiB + w.m.context);
    await expectMost(w.m, jobs, 5 * GiB);
  });

  test('--user overrides it, by name or number, until it is unset', async (t) => {
    const w = await installed(t);
    await w.must('root', 'set-limit 2GiB --each-user');
    await w.must('root', 'set-limit 6GiB --user first');
    await w.must('root', `set-limit 1GiB --user ${UIDS.second}`);
    await expectWithNewJob(w, 'first', 6 * GiB);
    await expectWithNewJob(w, 'second', GiB);
    await w.must('root', 'unset-limit --user second');
    await expectWithNewJob(w, 'second', 2 * GiB);
    await w.must('root', 'unset-limit --each-user');
    await expectWithNewJob(w, 'second', w.m.cardBytes);
    await expectWithNewJob(w, 'first', 6 * GiB);
  });

  test('take --device, are all kept when set at once, and outlive a reboot', async (t) => {
    const w = await installed(t);
    const changes = [
      '2GiB --each-user --device 0',
      '25% --each-user --device 1',
      'deny --user first --device 0',
      '1GiB --user first --device 1',
    ];
    await Promise.all(changes.map((change) => w.must('root', `set-limit ${change}`)));
    w.emptyShm();
    await expectWithNewJob(w, 'second', 2 * GiB, 0);
    await expectWithNewJob(w, 'second', 4 * GiB, 1);
    await expectWithNewJob(w, 'first', GiB, 1);
    await expectDenied(w.m, w.spawn('first'), 0);
  });

  test('--compute reaches running jobs, and is shared by all of the user’s groups', async (t) => {
    const w = await installed(t);
    w.load('first', 'vgpu-ctl run --compute 90 --');
    w.load('first', 'env VGPU_GROUP=team');
    await eventually(() => w.m.sim.truth().cards[0]!.processes.filter(({ busyNs }) => busyNs > 0)).toHaveLength(2);
    await w.must('root', 'set-limit --compute 25 --user first');
    await expectShare(w.m, 25);
  });

  test('reach running jobs by their next tick, with what they hold, and through an emptied /dev/shm', async (t) => {
    const w = await installed(t);
    const jobs = [await w.start('first'), await w.start('first', { env: { VGPU_GROUP: 'team' } })];
    await granted(jobs[1]!.cuda.alloc(GiB));
    const steps: [() => unknown, number][] = [
      [() => w.must('root', 'set-limit 2GiB --each-user'), 2 * GiB],
      [() => w.must('root', 'set-limit 4GiB --user first'), 4 * GiB],
      [() => w.emptyShm(), 4 * GiB],
      [() => w.must('root', 'unset-limit --user first'), 2 * GiB],
      [() => w.must('root', 'unset-limit --each-user'), w.m.cardBytes],
    ];
    for (const [change, most] of steps) {
      await change();
      await ticks(w.m, jobs);
      await expectMost(w.m, [jobs[0]!], most);
    }
  });

  test('cover all of a user’s groups, which status shows below the user', async (t) => {
    const w = await installed(t);
    await w.must('root', 'set-limit 4GiB --each-user');
    const jobs = [
      await w.start('first'),
      await w.start('first', { env: { VGPU_GROUP: 'team' } }),
      await w.start('first', { env: limited('3GiB') }),
      await w.start('first', { under: 'vgpu-ctl run --memory 3GiB --' }),
      await w.start('first', { under: 'vgpu-ctl run --group other --memory 3GiB --' }),
    ];
    await expectMost(w.m, jobs, 4 * GiB);
    await expectRoom((await w.start('second')).cuda, 4 * GiB - w.m.context);

    const { groups } = JSON.parse(await w.must('root', 'status --json --user first'));
    expect(groups[0].processes).toHaveLength(jobs.length);
    expect(groups[0].cards.map(({ memoryLimitBytes }) => memoryLimitBytes)).toEqual([4 * GiB, 4 * GiB]);
    const own = JSON.parse(await w.must('first', 'status --json')).groups;
    expect(own.find(({ name }) => name === 'team').parent).toBe(groups[0].name);
  });

  test('are not listed for another user, who is told to use sudo', async (t) => {
    const w = await installed(t);
    await w.must('root', 'set-limit 2GiB --user second');
    await w.start('second');
    expect((await w.vgpu('first', 'status --user second')).stdout).toMatch(/user:second can't be read: .*use sudo/);
    const { stdout } = await w.execute('first', ['unshare', '-r', 'vgpu-ctl', 'status']);
    expect(stdout).toContain('all-users');
    expect(stdout).not.toContain('user:second');
  });

  test('can be set by the owner of vgpu.conf, who is not root', async (t) => {
    const w = await installed(t);
    for (const path of [w.installed, join(w.installed, 'vgpu.conf')]) chownSync(path, UIDS.first, UIDS.first);
    const job = await w.start('second');
    expect(await w.must('first', 'set-limit 2GiB --user second')).toMatch(/user:second.* 2 GiB/s);
    await ticks(w.m, [job]);
    await expectMost(w.m, [job], 2 * GiB);
  });

  test('get a clear error for an unknown user, and where there is no vgpu.conf', async (t) => {
    const w = await Workstation.boot(t);
    const expectError = async (args: string, cause: string) => {
      const { code, stdout, stderr } = await w.vgpu('root', args);
      expect({ failed: code !== 0, stdout }).toEqual({ failed: true, stdout: '' });
      expect(stderr).toMatch(new RegExp(`^vgpu-ctl: .*${cause}.*\n$`));
    };
    await expectError('set-limit 2GiB --each-user', 'install');
    await w.install();
    await expectError('set-limit 2GiB --user frist', 'frist');
    await expectError('set-limit 2GiB --user first --group team', '--group');
    await expectWithNewJob(w, 'first', w.m.cardBytes);
  });
});

describe('a user can’t raise the limit that root gave them', () => {
  /** The user already has a job that holds some of it. */
  async function limitedUser(t: TestContext): Promise<{ w: Workstation; job: Program }> {
    const w = await installed(t);
    await w.must('root', 'set-limit 2GiB --each-user');
    const job = await w.start('first');
    await granted(job.cuda.alloc(512 * MiB));
    return { w, job };
  }

  test('by set-limit or unset-limit, of any group that they can name', async (t) => {
    const { w, job } = await limitedUser(t);
    const { groups } = JSON.parse(await w.must('first', 'status --json'));
    const choices = groups.flatMap(({ name, ledger }) => [`--group ${name}`, `--ledger ${ledger}`]);
    for (const choice of ['--user first', '--each-user'])
      for (const command of ['set-limit 20GiB', 'unset-limit'])
        expect((await w.vgpu('first', `${command} ${choice}`)).code, `${command} ${choice}`).toBe(2);
    for (const choice of ['', ...choices])
      for (const command of ['unset-limit', 'set-limit 20GiB']) {
        await w.vgpu('first', `${command} ${choice}`);
        await expectMost(w.m, [job], 2 * GiB).catch((error) => expect.fail(`${command} ${choice}: ${error.message}`));
      }
    await ticks(w.m, [job]);
    await expectMost(w.m, [job, await w.start('first')], 2 * GiB);
  });

  test('by run, env, path or a variable, nor get a second quota', async (t) => {
    const { w } = await limitedUser(t);
    const home = w.home('first');
    const shell = (line: string) => ({ under: ['sh', '-ec', `${line} exec "$0"`] });
    const ways: JobOptions[] = [
      { under: 'vgpu-ctl run --memory 20GiB --' },
      { under: 'vgpu-ctl run --group mine --memory none --' },
      { under: `vgpu-ctl run --ledger ${home}/run.ledger --memory 20GiB --` },
      shell('eval "$(vgpu-ctl env --group shell --memory 20GiB)";'),
      shell('LD_PRELOAD=$(vgpu-ctl path)'),
      { env: { LD_PRELOAD: w.shim } },
      { env: limited('20GiB') },
      { env: { CUDA_DEVICE_MEMORY_LIMIT_0: 'none' } },
      { env: { VGPU_HOME: `${home}/groups` } },
      {
        env: { VGPU_HOME: `${home}/vgpu-${UIDS.first}/simulated` },
        under: ['sh', '-ec', 'mkdir -p "$VGPU_HOME"; exec "$0"'],
      },
      { env: { VGPU_LEDGER: `${home}/own.ledger` } },
      { env: { CUDA_DEVICE_MEMORY_SHARED_CACHE: `${home}/own.cache` } },
      { env: { VGPU_GROUP: 'mine' } },
      { env: { VGPU_GROUP: 'all-users' } },
      { env: { HOME: `${home}/project` } },
      { env: { HOME: undefined, USER: 'root', LOGNAME: 'root' } },
    ];
    for (const way of ways)
      await expectWithNewJob(w, 'first', 2 * GiB, 0, way).catch(({ message }) =>
        expect.fail(`${JSON.stringify(way)}: ${message}`),
      );
  });

  test('by an install of their own, or over root’s', async (t) => {
    const { w } = await limitedUser(t);
    expect((await w.vgpu('first', `install ${w.installed} --memory 20GiB`)).code).toBe(1);
    const folder = join(w.home('first'), 'vgpu');
    await w.must('first', `install ${folder} --memory 20GiB`);
    const env = { LD_PRELOAD: join(folder, 'libvgpu.so') };
    for (const choice of ['', '--each-user', '--user first']) await w.vgpu('first', `set-limit 20GiB ${choice}`, env);
    await expectWithNewJob(w, 'first', 2 * GiB, 0, { env });
    await expectWithNewJob(w, 'first', 2 * GiB, 0, { env, under: 'vgpu-ctl run --memory 20GiB --' });
  });
});

describe('users’ limits, as a configuration tool leaves them,', () => {
  const usersFolder = (w: Workstation) => join(w.installed, 'vgpu.users');

  test('hold in a file that has the user’s name, which set-limit then changes', async (t) => {
    const w = await installed(t);
    const job = await w.start('first');
    mkdirSync(usersFolder(w));
    write(join(usersFolder(w), 'first.conf'), 'CUDA_DEVICE_MEMORY_LIMIT = 2 GB\r\n', 0o644);
    write(join(usersFolder(w), 'second.conf'), 'CUDA_DEVICE_MEMORY_LIMIT=deny', 0o644);
    chmodSync(usersFolder(w), 0o755);
    expect(await w.must('root', 'status')).toContain('user:second');
    await ticks(w.m, [job]);
    await expectMost(w.m, [job], 2 * GiB);
    await w.must('root', 'unset-limit --user first');
    expect(readdirSync(usersFolder(w))).not.toContain('first.conf');
    await w.must('root', 'set-limit 3GiB --user first');
    await ticks(w.m, [job]);
    await expectMost(w.m, [job], 3 * GiB);
  });

  test('hold without vgpu.conf, and are not lost in a folder that only root can enter', async (t) => {
    const w = await installed(t);
    await w.must('root', 'set-limit 2GiB --each-user');
    rmSync(join(w.installed, 'vgpu.conf'));
    await expectWithNewJob(w, 'first', 2 * GiB);
    chmodSync(usersFolder(w), 0o700);
    const job = w.spawn('first');
    await expect(job.cuda.start(0)).rejects.toThrow('error 800');
    await eventually(job.stderr).toMatch(/vgpu\.users: Permission denied.*chmod 755/);
  });
});
