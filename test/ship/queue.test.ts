// The queue under load, in real processes on the simulator. The jobs themselves judge it: each takes all of its reserve.
import { copyFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, type TestContext, test } from 'vitest';
import { background, bash } from '../cli/helpers';
import { compile } from '../exec/fixtures';
import { USERS, type User, Workstation } from '../nesting/workstation';
import { keeperOf, leaders } from '../queue/support';
import { GiB, MiB, simulated, wrapper } from '../support';

const JOBS = 1000;
const PREEMPTED = 75;

const below = (count: number) => Math.floor(Math.random() * count);
const anyOf = <T>(items: readonly T[]) => items[below(items.length)]!;

/** The process may have just ended. */
function signal(pid: number | undefined, name: NodeJS.Signals): void {
  try {
    if (pid) process.kill(pid, name);
  } catch {}
}

async function boot(t: TestContext, sizes: number[]) {
  const w = await Workstation.boot(t, { cards: sizes.map((size) => ({ bytes: size * GiB })), releaseMs: 300 });
  const program = w.path('bin', 'job');
  copyFileSync(compile('queue/job.c', ['-ldl']), program);
  const run = (user: User, options: string, ...args: (string | number)[]) => {
    const [file, ...words] = [
      ...w.login(user),
      'vgpu-ctl',
      'run',
      ...options.split(' '),
      '--',
      program,
      ...args.map(String),
    ];
    return background(t, file!, words, w.m.bareEnv());
  };
  const reserved = (user: User, size: number, options: string, holdMs: number) =>
    run(user, `--reserve ${size}GiB ${options}`, size * GiB - w.m.context, holdMs);
  return { w, run, reserved };
}

test('every job of three users gets all of its reserve, among greedy neighbours, kills and stops', async (t) => {
  const { w, run, reserved } = await boot(t, [24, 24, 16]);
  const greedy = [0, 1, 2].map((card) => run(USERS[card]!, `--device ${card}`, 'greedy'));
  const live = new Set<number>();
  const killed = new Set<number>();
  const counts = { finished: 0, waited: 0, preempted: 0, killed: 0, stopped: 0, leadersHit: 0 };
  let submitted = 0;

  async function submit(): Promise<void> {
    while (submitted++ < JOBS) {
      const [size, cards] = [1 + below(below(10) ? 8 : 20), below(10) ? 1 : 2];
      const isPreemptible = below(2) === 0;
      const options = `--cards ${cards} --priority ${anyOf(['low', 'normal', 'high'])}${isPreemptible ? ' --preemptible' : ''}`;
      const job = reserved(anyOf(USERS), size, options, below(1500));
      live.add(job.pid);
      const { code } = (await job.ended) as { code: number | null };
      live.delete(job.pid);
      expect(job.output()).not.toContain(' gave ');
      if (job.output().includes('waiting')) counts.waited++;
      if (code === PREEMPTED && isPreemptible) counts.preempted++;
      else if (killed.has(job.pid)) counts.killed++;
      else {
        expect(code, job.output()).toBe(0);
        await job.says(`filled ${cards}`);
        counts.finished++;
      }
    }
  }

  async function meddle(): Promise<void> {
    while (submitted < JOBS) {
      await sleep(below(2000));
      const isLeader = below(4) === 0;
      const pid = anyOf(isLeader ? leaders('/dev/shm/').filter((each) => w.isInside(each)) : [...live]);
      if (!pid) continue;
      if (isLeader) counts.leadersHit++;
      if (below(2)) {
        killed.add(pid);
        signal(isLeader || below(2) ? pid : -pid, 'SIGKILL');
        continue;
      }
      counts.stopped++;
      const stopped = isLeader ? [keeperOf(pid), pid] : [-pid];
      for (const each of stopped) signal(each, 'SIGSTOP');
      await sleep(below(3000));
      for (const each of stopped) signal(each, 'SIGCONT');
    }
  }

  await Promise.all([meddle(), ...Array.from({ length: 30 }, submit)]);
  console.log(counts);
  expect(counts.finished + counts.preempted + counts.killed).toBe(JOBS);
  for (const [name, count] of Object.entries(counts)) expect(count, name).toBeGreaterThan(0);
  for (const each of greedy) expect(each.output()).toContain('took');
}, 1_200_000);

test('no more jobs are preempted than the room needs, though it comes back late and a neighbour wants it', async (t) => {
  const { run, reserved } = await boot(t, [24]);
  for (let round = 0; round < 6; round++) {
    const sizes: number[] = [];
    for (let left = 23; left > 0; left -= sizes.at(-1)!) sizes.push(1 + below(Math.min(left, 7)));
    const lows = sizes.map((size) => reserved(anyOf(USERS), size, '--priority low --preemptible', 600_000));
    for (const low of lows) await low.says('filled');
    const greedy = run('second', '--device 0', 'greedy');
    await greedy.says('took');

    // The last GiB is the neighbour's whenever it likes, so a job of n + 0.5 GiB needs n GiB or n + 1 of the others.
    const wanted = 2 + below(18);
    const high = reserved('first', wanted + 0.5, '--priority high', 0);
    expect(await high.ended, high.output()).toMatchObject({ code: 0 });
    let fewest = 0;
    for (let freed = 0, largest = sizes.toSorted((a, b) => b - a); freed < wanted + 1; ) freed += largest[fewest++]!;
    const victims = lows.filter((low) => low.output().includes('SIGTERM'));
    expect(victims.length, `${wanted} GiB of ${sizes}`).toBeLessThanOrEqual(fewest);
    for (const each of [...lows, greedy]) each.child.kill('SIGKILL');
  }
}, 600_000);

test("GNU parallel's sweep of 200 jobs, all started at once, ends with no failure", async (t) => {
  wrapper(t, 'parallel', '--will-cite', ':::');
  const m = simulated(t, { cards: [{ bytes: 24 * GiB }, { bytes: 24 * GiB }] });
  const program = `${compile('queue/job.c', ['-ldl'])} ${6 * GiB - m.context - 2 * MiB} 200`;
  const { code, stdout } = await bash(m, `parallel -j0 $vgpu run --reserve 6GiB -- ${program} ::: $(seq 200)`, {
    HOME: m.home,
  });
  expect([code, stdout]).toEqual([0, 'filled 1\n'.repeat(200)]);
}, 600_000);
