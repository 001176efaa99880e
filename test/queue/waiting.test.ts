// `run --reserve` from the arrival to the start, in real processes.
import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync, renameSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { background, bash, bin, expectLimit, json, launch, vgpu } from '../cli/helpers';
import { compile } from '../exec/fixtures';
import { noticeOf } from '../reserves/support';
import { eventually, GiB, granted, MiB, NO_EXTRAS, simulated } from '../support';
import { expectInOrder, job, keeperOf, leaders, machineFolder, queued, started, startsNext } from './support';

describe('a reserve', () => {
  test('is the limit too, unless --memory is higher', async (t) => {
    const m = simulated(t);
    await expectLimit(m, await launch(m, '--reserve 2GiB'), 2 * GiB);
    await expectLimit(m, await launch(m, '--reserve 2GiB --memory 3GiB --group team'), 3 * GiB);
  });

  test('is waited for in order, with a line, until Ctrl-C or --wait', (t) =>
    expectInOrder(async () => {
      const m = simulated(t);
      const holder = await started(t, m, '--reserve 20GiB');
      const leaver = await queued(t, m, '--reserve 16GiB');
      expect(leaver.output()).toBe(
        'vgpu-ctl: place 1 of 1 in the queue: waiting for 16 GiB on a card, where there is room for 4 GiB.\n',
      );
      const normal = await queued(t, m, '--reserve 16GiB', 'place 2 of 2');
      const high = await queued(t, m, '--reserve 16GiB --priority high', 'place 1 of 3');
      const impatient = await vgpu(m, 'run --reserve 16GiB --wait 0.2s -- echo started');
      expect(impatient).toMatchObject({
        code: 124,
        stdout: '',
        stderr: expect.stringContaining('gave up waiting for 16 GiB'),
      });
      process.kill(-leaver.pid, 'SIGINT');
      expect(await leaver.ended).toEqual({ code: null, signal: 'SIGINT' });

      await holder.finish();
      if (!(await startsNext(high, normal))) return false;
      await high.finish();
      await normal.starts();
      expect(await normal.finish()).toEqual({ code: 0, signal: null });
      await eventually(() => [readdirSync(machineFolder(m)), leaders(m.home)]).toEqual([[], []]);
      return true;
    }));

  test('has no ledger while it waits, and its limit and report once it starts', async (t) => {
    const m = simulated(t);
    const holder = await started(t, m, '--reserve 24GiB');
    const report = join(m.home, 'report.json');
    const program = m.bare({}, { wrapper: [bin, 'run', '--reserve', '2GiB', '--report', report, '--'] });
    await eventually(program.stderr).toContain('waiting');
    expect(m.ledgers().filter((ledger) => ledger.includes('private-'))).toHaveLength(1);
    await holder.finish();
    await program.cuda.start();
    await expectLimit(m, program, 2 * GiB);
    await program.agent.stop();
    await eventually(() => JSON.parse(readFileSync(report, 'utf8')).cards[0].peakBytes).toBe(2 * GiB);
  });

  test('waits for memory that a program outside the shim holds', async (t) => {
    const m = simulated(t);
    const outsider = await m.start({ LD_PRELOAD: undefined });
    const block = await granted(outsider.cuda.alloc(20 * GiB));
    const waiter = await queued(t, m, '--reserve 6GiB');
    await outsider.cuda.free(block);
    await waiter.starts();
  });

  test("waits for its group's limit, and follows a change of it", async (t) => {
    const m = simulated(t);
    await m.cli('set-limit', '8GiB', '--group', 'team');
    await started(t, m, '--reserve 6GiB --group team');
    const member = await queued(
      t,
      m,
      '--reserve 4GiB --group team',
      'under the limit of group team, which leaves 2 GiB',
    );
    await m.cli('set-limit', '10GiB', '--group', 'team');
    await member.starts();
    const doomed = await queued(t, m, '--reserve 10GiB --group team');
    await m.cli('set-limit', '9GiB', '--group', 'team');
    await doomed.says('no longer fits');
    expect(await doomed.ended).toMatchObject({ code: 1 });
  });

  test('is not kept out of its group’s limit by the lease of a job there that goes on allocating', async (t) => {
    const m = simulated(t, { cards: [{ bytes: 80 * GiB }] });
    await m.cli('set-limit', '8GiB');
    const member = await m.start({});
    await queued(t, m, '--reserve 8GiB');
    const unusedBytes = async () => noticeOf(m, member)!.cards[0]!.leaseBytes - (await m.used());
    await eventually(unusedBytes).toBeLessThanOrEqual(0);
    for (let blocks = 0; blocks < 4; blocks++) {
      await granted(member.cuda.alloc(GiB));
      expect(await unusedBytes()).toBeLessThanOrEqual((8 * GiB) / 16);
    }
  });

  // Those that are taking renew their leases at once. Those that are freeing keep their published use low.
  test.for([
    ['its group’s limit', 'taking'],
    ['its group’s limit', 'freeing'],
    ['the card', 'taking'],
    ['the card', 'freeing'],
  ] as const)('gets all that is left of %s by jobs that never stop %s', async ([bound, habit], t) => {
    const m = simulated(t, { cards: [{ bytes: (bound === 'the card' ? 16 : 80) * GiB }], ...NO_EXTRAS });
    if (bound !== 'the card') await m.cli('set-limit', '16GiB');
    const busy = Array.from({ length: 4 }, () => background(t, compile('queue/job.c', ['-ldl']), [habit], m.env()));
    for (const each of busy) await each.says('busy');
    const bytes = 16 * GiB - busy.length * (m.context + 258 * MiB);
    const program = m.bare({}, { wrapper: [bin, 'run', '--reserve', `${bytes / MiB}MiB`, '--wait', '45s', '--'] });
    await program.cuda.start();
    await granted(program.cuda.alloc(bytes - m.context));
    for (const each of busy) expect(each.child.exitCode).toBeNull();
  });

  test('inside another is carved from that, on a card that is full', async (t) => {
    const m = simulated(t);
    await started(t, m, '--reserve 16GiB');
    const inner = (size: string, rest: string) => `${bin} run --reserve ${size} ${rest}; echo "status $?"`;
    const script = `${inner('9GiB', '-- true')}; ${inner('6GiB', `-- sh -c '${inner('6GiB', '-- true')}; ${bin} run --reserve 1GiB --report - -- true'`)}`;
    const outer = job(t, m, '--reserve 8GiB', `exec 2>&1; ${script}`);
    await outer.ended;
    expect(outer.output()).toMatch(
      /the run around this one has reserved only 8 GiB.*\nstatus 2\nstatus 0\n\{.*"exitCode": 0.*status 0\n$/s,
    );
  });

  test('works with --report and --strict', async (t) => {
    const m = simulated(t);
    const report = join(m.home, 'report.json');
    const { cuda, agent } = await launch(m, `--reserve 1GiB --strict --report ${report}`);
    await granted(cuda.alloc(100 * MiB));
    await cuda.alloc(GiB);
    await agent.stop();
    await eventually(() => JSON.parse(readFileSync(report, 'utf8'))).toMatchObject({
      refusals: 1,
      cards: [{ peakBytes: m.context + 100 * MiB, memoryLimitBytes: GiB }],
    });
    expect(await vgpu(m, 'run --reserve 1GiB --strict -- true')).toMatchObject({ code: 1 });
  });

  test('lasts while a process of the job lives, though its launcher is killed', async (t) => {
    const m = simulated(t);
    const holder = await started(t, m, '--reserve 20GiB', '0', 'sleep 100 & echo "on 0."; echo "pid $!"; wait');
    await holder.says(/pid \d+\n/);
    holder.child.kill('SIGKILL');
    await holder.ended;
    const waiter = await queued(t, m, '--reserve 20GiB');
    process.kill(Number(/pid (\d+)/.exec(holder.output())![1]), 'SIGKILL');
    await waiter.starts();
  });

  test('that outlasts its job shows the process that keeps it', async (t) => {
    const m = simulated(t);
    const holder = await started(t, m, '--reserve 20GiB', '0', 'sleep 100 >&- 2>&- & echo "pid $!"; echo "on 0."');
    await holder.ended;
    const pid = Number(/pid (\d+)/.exec(holder.output())![1]);
    expect((await json(m, 'status --all')).reserves).toMatchObject([{ bytes: 20 * GiB, pid, command: 'sleep 100' }]);
    process.kill(pid);
    await eventually(async () => (await json(m, 'status --all')).reserves).toEqual([]);
  });

  test("leaves the command's status, input and closed descriptors as they were", async (t) => {
    const script = `echo text | $vgpu run --reserve 1GiB -- sh -c 'cat; exit 7'; echo $?
      $vgpu run --reserve 1GiB -- sh -c 'test -e /proc/self/fd/0; echo $?; env | grep -c _VGPU_' <&-`;
    expect(await bash(simulated(t), script)).toMatchObject({ stdout: 'text\n7\n1\n0\n', stderr: '' });
  });
});

test('what can never fit, and bad options, fail at once with the fix', async (t) => {
  const m = simulated(t, { reservedBytes: 512 * MiB });
  await m.cli('set-limit', '8GiB', '--group', 'team');
  const cases = {
    '--reserve 24GiB': 'card 0 can give at most 23.5 GiB. Reserve 24064MiB or less.',
    '--reserve 9GiB --group team': 'group team is limited to 8 GiB',
    '--reserve 1GiB --cards 2': 'asks for 2 cards, but may use only card 0',
    '--reserve 2GiB --memory 1GiB': 'is below the reserve',
    '--reserve none': 'reserves nothing',
    '--reserve much': 'write a size such as 8GiB, 1.5g, 512m or 50%\n',
    '--reserve 6': '--reserve: ',
    '--reserve 1GiB --wait soon': 'such as 30s',
    '--reserve 1GiB --priority top': 'high, normal or low',
    '--preemptible': 'add --reserve',
  };
  await Promise.all(
    Object.entries(cases).map(async ([options, text]) =>
      expect(await vgpu(m, `run ${options} -- echo started`)).toMatchObject({
        code: 2,
        stdout: '',
        stderr: expect.stringContaining(text),
      }),
    ),
  );
});

describe('the queue goes on', () => {
  test.for(['killed', 'stopped', 'stopped with its keeper'])('after its leader is %s', (fate, t) =>
    expectInOrder(async () => {
      const m = simulated(t);
      const holder = await started(t, m, '--reserve 20GiB');
      const waiters = [await queued(t, m, '--reserve 20GiB'), await queued(t, m, '--reserve 20GiB')];
      await eventually(() => leaders(m.home)).toHaveLength(1);
      const [leader] = leaders(m.home) as [number];
      if (fate === 'stopped with its keeper') {
        const keeper = keeperOf(leader)!;
        process.kill(keeper, 'SIGSTOP');
        t.onTestFinished(() => void process.kill(keeper, 'SIGCONT'));
      }
      process.kill(leader, fate === 'killed' ? 'SIGKILL' : 'SIGSTOP');
      if (fate === 'stopped')
        await eventually(() => readFileSync(`/proc/${leader}/status`, 'utf8')).toMatch(/State:\s+S/);
      await holder.finish();
      const isInOrder = await startsNext(...waiters);
      if (fate === 'stopped') await eventually(() => leaders(m.home)).toHaveLength(1);
      return isInOrder;
    }),
  );

  test('past a waiter that is stopped, which has its turn once it goes on', async (t) => {
    const m = simulated(t);
    const holder = await started(t, m, '--reserve 20GiB');
    const [first, second] = [await queued(t, m, '--reserve 20GiB'), await queued(t, m, '--reserve 20GiB')];
    first.child.kill('SIGSTOP');
    await holder.finish();
    await second.starts();
    first.child.kill('SIGCONT');
    expect((await vgpu(m, 'run --reserve 5GiB --wait 0 -- true')).code).toBe(124);
    expect(first.hasStarted()).toBe(false);
    await second.finish();
    await first.starts();
  });

  test('after its folder is deleted, and with rubbish in it and in the inboxes', async (t) => {
    const m = simulated(t);
    const folder = machineFolder(m);
    const holder = await started(t, m, '--reserve 20GiB --preemptible');
    const waiter = await queued(t, m, '--reserve 20GiB');
    const inboxes = readdirSync(folder).filter((name) => /\.(inbox|leader)$/.test(name));
    const view = inboxes[0]!.split('.')[1];
    const forEver = Number.MAX_SAFE_INTEGER;
    const rubbish = `${'\xff'.repeat(9000)}\nstart 0 ${forEver}\nleave 0 ${forEver} 1\nclaim 0 ${forEver} %n\nwait 1 2\n`;
    for (const name of inboxes) writeFileSync(join(folder, name), rubbish);
    writeFileSync(join(folder, `${'0'.repeat(16)}.${view}.leader`), 'a plain file');
    execFileSync('mkfifo', [
      join(folder, `${'1'.repeat(16)}.${view}.leader`),
      join(folder, `${'1'.repeat(16)}.notice`),
    ]);
    symlinkSync(join(m.home, 'nothing'), join(folder, `${'2'.repeat(16)}.${view}.inbox`));
    await vgpu(m, 'run --reserve 1GiB -- true');
    expect([holder.output(), waiter.hasStarted()]).toEqual(['on 0.\n', false]);

    renameSync(folder, join(m.home, 'deleted'));
    const count = (suffix: string) => readdirSync(folder).filter((name) => name.endsWith(suffix)).length;
    await eventually(() => [count('.notice'), count('.inbox'), count('.leader')]).toEqual([2, 2, 1]);
    expect((await vgpu(m, 'run --reserve 5GiB --wait 0 -- true')).code).toBe(124);
    expect(waiter.hasStarted()).toBe(false);
    await holder.finish();
    await waiter.starts();
  });
});
