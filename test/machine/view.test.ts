// The whole machine, as root and as other users see it. The driver's figures are the judge.
import { chmodSync, mkdirSync, readdirSync, readFileSync, truncateSync, writeFileSync } from 'node:fs';
import type { IncomingMessage } from 'node:http';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { getMachine, type MachineStatus, watchMachine } from '../../lib';
import { couldRunPs } from '../../lib/monitor/metrics/local-reader';
import { background, bin, json, launch, TWO_CARDS, vgpu, write } from '../cli/helpers';
import { start } from '../health/service';
import { Workstation } from '../nesting/workstation';
import { eventually, GiB, granted, limited, type Machine, MiB, simulated } from '../support';

const HOSTILE = 'a\x1b[2Jb\nc"\u202e';
const all = (m: Machine, env = {}): Promise<MachineStatus> => json(m, 'status --all', env);
const truthOf = (m: Machine, pid: number) => m.sim.truth().cards[0]!.processes.find((each) => each.pid === pid)!;

test('reserves, the queue and a process outside the shim show in status, top and serve', async (t) => {
  const m = simulated(t, { cards: [{ bytes: 24 * GiB }] });
  const job = await launch(m, '--reserve 16GiB --preemptible');
  await granted(job.cuda.alloc(2 * GiB));
  const outsider = m.bare({}, { wrapper: ['bash', '-c', 'exec -a "$0" "$@"', HOSTILE] });
  await outsider.cuda.start();
  await granted(outsider.cuda.alloc(GiB));
  const wait = (...args: string[]) => background(t, bin, ['run', '--reserve', ...args], m.bareEnv());
  wait('12GiB', '--priority', 'low', '--', 'echo', HOSTILE);
  await eventually(async () => (await all(m)).queue).toHaveLength(1);
  wait('50%', '--', 'true');
  await eventually(async () => (await all(m)).queue).toHaveLength(2);

  const machine = await all(m);
  const [used, outside] = [2 * GiB + m.context, GiB + m.context];
  expect(m.sim.truth().cards[0]!.usedBytes).toBe(used + outside);
  expect(machine.cards).toMatchObject([{ reservedBytes: 16 * GiB, reservedUsedBytes: used, outsideBytes: outside }]);
  expect(machine.cards[0]!.roomBytes).toBe(8 * GiB - outside);
  expect(machine.reserves.filter(({ state }) => state === 'running')).toMatchObject([
    { bytes: 16 * GiB, usedBytes: used, preemptible: true, group: machine.groups[0]!.name },
  ]);
  expect(machine.groups).toHaveLength(1);
  expect(machine.outside).toMatchObject([{ pid: outsider.agent.pid, usedBytes: outside }]);
  expect(machine.outside[0]!.command).toContain(HOSTILE);
  expect(machine.queue).toMatchObject([
    { place: 1, size: '50%', priority: 'normal', command: 'true' },
    { place: 2, size: '12GiB', priority: 'low', command: `echo '${HOSTILE}'` },
  ]);

  for (const command of ['status --all', 'top']) {
    const { stdout } = await vgpu(m, command);
    expect(stdout).toMatch(/Reserves\n.*\n +0 +16 GiB +2\.\d+ GiB +normal, preemptible +running/);
    expect(stdout).toMatch(
      /Queue: 2 jobs\n.*\n +1 +50% on 1 card .* true\n +2 +12GiB on 1 card +low .*a\\x1b\[2Jb\\x0ac/,
    );
    expect(stdout).toMatch(new RegExp(`Outside the shim.*\n.*\n .* ${outsider.agent.pid} `));
    expect(stdout.replaceAll('\n', '')).not.toMatch(/[\p{Cc}\u202e]/u);
  }
  expect((await vgpu(m, `top --group ${machine.groups[0]!.name}`)).stdout).not.toMatch(/Queue|Outside/);

  const server = start(t, m, ['serve', '--listen', '0']);
  await eventually(() => server.notes.join()).toContain('/metrics');
  const scrape = async () => (await fetch(/http\S+/.exec(server.notes.join())![0])).text();
  await eventually(scrape).toMatch(new RegExp(`^vgpu_card_memory_outside_bytes.* ${outside}$`, 'm'));
  const text = await scrape();
  expect(text).toMatch(new RegExp(`^vgpu_reserve_bytes\\{user=.* ${16 * GiB}$`, 'm'));
  expect(text).toMatch(new RegExp(`^vgpu_reserve_used_bytes\\{user=.* ${used}$`, 'm'));
  expect(text).toContain('vgpu_queue_jobs{priority="low"} 1');
  expect(text).toContain('vgpu_queue_jobs{priority="high"} 0');

  const commandIn = (metrics: string) =>
    new RegExp(
      `^vgpu_outside_process_memory_used_bytes.*pid="${outsider.agent.pid}",user="[^"]+",command="(.*)"\\} ${outside}$`,
      'm',
    ).exec(metrics)?.[1];
  expect(commandIn(text)).toContain('a\\\\x1b[2Jb\\\\x0ac');
  const forwarded = await fetch(/http\S+/.exec(server.notes.join())![0], { headers: { forwarded: 'for=unknown' } });
  expect(commandIn(await forwarded.text())).toBe('agent');
});

test.for([
  ['http://127.0.0.1:9395', 'localhost:9395', true],
  ['http://[::1]:9395', '[::1]:9395', true],
  ['http://[::]:9395', 'localhost:9395', false],
  ['http://0.0.0.0:9395', '127.0.0.1:9395', false],
  ['http://127.0.0.1:9395', '127.0.0.1.example.com', false],
] as const)('serve at %s, asked for %s, shows arguments: %s', ([url, host, shows]) => {
  expect(couldRunPs({ headers: { host } } as IncomingMessage, url)).toBe(shows);
});

test("root reads every user's groups; another user sees their use and commands, but no names", async (t) => {
  const w = await Workstation.boot(t);
  const inner = 'vgpu-ctl run --group secret --memory 4GiB -- vgpu-ctl run --memory 2GiB --';
  const job = await w.start('first', { under: inner });
  await granted(job.cuda.alloc(GiB));
  const mine = await w.start('second', { under: 'vgpu-ctl run --group mine --' });
  const usedBytes = truthOf(w.m, job.agent.pid).usedBytes;

  const ofRoot: MachineStatus = JSON.parse(await w.must('root', 'status --all --json'));
  expect(ofRoot).toMatchObject({ otherGroups: [], outside: [], apart: [] });
  expect(ofRoot.groups).toMatchObject([
    { name: 'first/secret', user: 'first', parent: null, cards: [{ usedBytes, memoryLimitBytes: 4 * GiB }] },
    { name: `first/private-${job.agent.pid}`, parent: 'first/secret', cards: [{ memoryLimitBytes: 2 * GiB }] },
    { name: 'second/mine', processes: [{ pid: mine.agent.pid }] },
  ]);
  expect(await w.must('root', 'status')).not.toContain('secret');

  const text = await w.must('second', 'status --all --json');
  expect(text).not.toContain('secret');
  expect(JSON.parse(text)).toMatchObject({
    groups: [{ name: 'mine' }],
    outside: [],
    otherGroups: [
      {
        user: 'first',
        // Until a context has been measured, less than its estimate is published.
        cards: [{ usedBytes: expect.toSatisfy((bytes) => bytes > GiB && bytes <= usedBytes) }],
        processes: [{ pid: job.agent.pid, command: expect.stringMatching(/agent/) }],
      },
    ],
  });
});

describe("what NVML's lists show", () => {
  test.for(['own', 'host', 'sandbox', 'mps', 'none'] as const)(
    '%s: no job under the shim is called outside it',
    async (nvmlPids, t) => {
      const m = simulated(t, { nvmlPids });
      await granted((await m.start(limited('4g'))).cuda.alloc(2 * GiB));
      const { outside, cards } = await all(m);
      expect(outside).toEqual([]);
      expect(cards[0]!.outsideBytes).toBeLessThan(256 * MiB);
    },
  );

  test("a PID that is not to be seen here has its figure, and nobody's name", async (t) => {
    const m = simulated(t);
    m.sim.set({ neighbourBytes: 3 * GiB });
    expect((await all(m)).outside).toMatchObject([{ usedBytes: 3 * GiB, pid: null, user: null, command: null }]);
  });
});

test("status and doctor say what a group misses without the machine's folder", async (t) => {
  const m = simulated(t);
  const env = { VGPU_MACHINE_DIR: join(write(join(m.home, 'a-file'), ''), 'machine') };
  await m.start({ ...env, ...limited('2g'), VGPU_GROUP: 'lone' });
  const missed = /can't reserve or wait for room, and it may take room that others have reserved/;
  const { stdout, code } = await vgpu(m, 'status', env);
  expect([code, stdout]).toEqual([0, expect.stringMatching(missed)]);
  expect(stdout).toContain(env.VGPU_MACHINE_DIR);
  const { checks, holds } = await json(m, 'doctor', env);
  expect(holds).toBe(true);
  expect(checks).toContainEqual(
    expect.objectContaining({ name: 'machine', status: 'warn', detail: expect.stringMatching(missed) }),
  );

  expect((await vgpu(m, 'status')).stdout).not.toMatch(missed);
  await eventually(() => all(m)).toMatchObject({ apart: ['lone'], outside: [] });
  expect((await vgpu(m, 'status --all')).stdout).toMatch(/Group lone does not use the machine's folder/);
});

test('damaged notices, and other things in the folder, cost the view nothing', async (t) => {
  const m = simulated(t);
  await m.start({ ...limited('2g'), VGPU_GROUP: 'train' });
  const folder = (await all(m)).machineFolder.path!;
  const notice = join(folder, readdirSync(folder).find((file) => file.endsWith('.notice'))!);
  writeFileSync(join(folder, '0000000000000001.notice'), readFileSync(notice).fill(0xff, 64));
  mkdirSync(join(folder, '0000000000000002.notice'));
  chmodSync(notice, 0o644);
  truncateSync(notice, 70);
  expect(await all(m)).toMatchObject({ groups: [{ name: 'train' }], queue: [], reserves: [], outside: [] });
});

test('wrong choices are refused with their fix', async (t) => {
  const m = simulated(t);
  expect(await vgpu(m, 'status --all --group a')).toMatchObject({ code: 2 });
  for (const command of ['status', 'set-limit 1GiB', 'unset-limit']) {
    const { code, stderr } = await vgpu(m, `${command} --container no-such-one`);
    expect([code, stderr]).toEqual([2, expect.stringContaining("no container 'no-such-one' is running")]);
  }
  await expect(watchMachine({ intervalMs: 0 }).next()).rejects.toMatchObject({ code: 'USAGE' });
});

describe('the API', () => {
  test('a watch follows use, and ends when its signal aborts', async (t) => {
    const m = simulated(t, TWO_CARDS);
    const options = { simulate: true, env: m.bareEnv({ VGPU_HOME: join(m.home, 'vgpu-0', 'simulated') }) };
    mkdirSync(options.env.VGPU_HOME!, { recursive: true });
    const { cuda } = await m.start({ VGPU_HOME: options.env.VGPU_HOME, VGPU_GROUP: 'train' });
    const ending = new AbortController();
    const seen: number[] = [];
    for await (const { groups, cards } of watchMachine({ ...options, intervalMs: 10, signal: ending.signal })) {
      expect(cards).toHaveLength(2);
      if (seen.push(groups[0]!.cards[0]!.usedBytes) === 1) await granted(cuda.alloc(GiB));
      else ending.abort();
    }
    expect(seen).toEqual([m.context, m.context + GiB]);
  });

  test('a driver that hangs holds up neither the event loop nor an abort', async (t) => {
    const m = simulated(t);
    const calls = m.fault({ call: 'nvmlDeviceGetMemoryInfo', action: 'hang' });
    const ending = new AbortController();
    const machine = getMachine({ simulate: true, env: m.bareEnv(), signal: ending.signal });
    await eventually(() => calls().struck).toBe(1);
    ending.abort();
    await expect(machine).rejects.toMatchObject({ name: 'AbortError' });
  });
});

test('another user’s processes are in one group, unless the limit that one brings has made it a child', async (t) => {
  const w = await Workstation.boot(t);
  await w.install();
  const pids: number[] = [];
  for (const CUDA_DEVICE_MEMORY_LIMIT of ['4g', undefined, '4g', '2g'])
    pids.push((await w.start('first', { env: { VGPU_GROUP: 'team', CUDA_DEVICE_MEMORY_LIMIT } })).agent.pid);
  const { otherGroups }: MachineStatus = JSON.parse(await w.must('second', 'status --all --json'));
  expect(otherGroups.map(({ processes }) => processes.map(({ pid }) => pid))).toEqual([
    pids.slice(0, 3),
    pids.slice(3),
  ]);
});

test('a viewer that polls sees the user’s group that a running job joins later', async (t) => {
  const w = await Workstation.boot(t);
  await w.must('root', `install ${w.installed}`);
  const env = { LD_PRELOAD: join(w.installed, 'libvgpu.so') };
  await w.start('first', { env });
  const [file, ...login] = w.login('root');
  const server = background(t, file!, [...login, 'vgpu-ctl', 'serve', '--listen', '0'], w.m.bareEnv());
  await server.says('/metrics');
  const scrape = async () => (await fetch(/http\S+/.exec(server.output())![0])).text();
  await eventually(scrape).toMatch(/group="first\/default".*parent="all-users"/);
  await w.must('root', 'set-limit 2GiB --each-user', env);
  await eventually(scrape).toMatch(/group="first\/default".*parent="first\/user"/);
});
