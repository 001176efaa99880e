// A reserve is kept against every other job, and bursts get only the rest.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import {
  chmodSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { addon } from '../../lib/core/addon';
import { OUT } from '../../lib/harness/agent';
import { CARDS_VARIABLE } from '../../lib/quota/launch/scope';
import { runs } from '../nesting/support';
import {
  defaultPool,
  eventually,
  expectRoom,
  GiB,
  granted,
  KINDS,
  limited,
  MiB,
  OOM,
  pidNamespace,
  someWindow,
} from '../support';
import { DEVICE, INTEGRATED, startVulkan, workstation } from '../vulkan/support';
import {
  CARD,
  CONTEXT,
  card,
  fileOf,
  folderOf,
  heldBy,
  noticeOf,
  post,
  reserve,
  roomOn,
  sealed,
  startAs,
  takeAll,
  uuidOf,
  within,
} from './support';

describe('a reserve', () => {
  test('is kept from greedy neighbours of other users, whoever made the folder', async (t) => {
    const m = card(t);
    const first = await startAs(t, m, 1001);
    expect(statSync(folderOf(m))).toMatchObject({ uid: 1001, mode: 0o41777 });
    const job = await startAs(t, m, 1002, reserve(m, 'a', 3 * GiB));
    const second = await startAs(t, m, 1003, limited(7 * GiB));
    await Promise.all([takeAll(first), takeAll(second)]);
    await takeAll(first);
    expect(heldBy(m, first, second)).toBe(5 * 1024);
    expect(second.stderr()).toMatch(
      /the card uses \d+ of its 8192 MiB, and \d+ more are kept for other jobs; held by agent/,
    );
    await expectRoom(job.cuda, 3 * GiB - CONTEXT);
    expect(
      addon()
        .readNotices(folderOf(m))
        .map(({ uid }) => uid)
        .sort(),
    ).toEqual([1001, 1002, 1003]);
  });

  test.for(KINDS)('is kept from $name, and again once the job has freed that', async (allocator, t) => {
    const m = card(t);
    const [job, neighbour] = [await m.start(reserve(m, 'a', 6 * GiB)), await m.start({})];
    const block = await allocator.take(job.cuda, 2 * GiB);
    expect(block.status).toBe(0);
    await m.tick(job);
    await block.release();
    expect((await allocator.take(neighbour.cuda, 3 * GiB)).status).toBe(OOM);
    expect((await allocator.take(neighbour.cuda, GiB)).status).toBe(0);
    await takeAll(neighbour);
    expect(heldBy(m, neighbour)).toBeLessThanOrEqual(2 * 1024);
    await expectRoom(job.cuda, 6 * GiB - CONTEXT);
  });

  test('takes no more room for being used, nor for what a pool keeps', async (t) => {
    const m = card(t);
    const [job, neighbour] = [await m.start(reserve(m, 'a', 6 * GiB)), await m.start({})];
    await granted(job.cuda.alloc(2 * GiB));
    await job.cuda.must('cuMemPoolSetAttribute', await defaultPool(job.cuda), 4, Buffer.alloc(8, 0xff));
    await job.cuda.must('cuMemFreeAsync', await job.cuda.must('cuMemAllocAsync', OUT, 2 * GiB, null), null);
    await eventually(() => roomOn(m).roomBytes / MiB).toBe((2 * GiB - CONTEXT) / MiB);
    await expectRoom(neighbour.cuda, 2 * GiB - CONTEXT);
  });

  test('shows in CUDA’s and NVML’s figures, also to a process that only watches', async (t) => {
    const m = card(t);
    const [neighbour, watcher] = [await m.start({}), m.spawn({})];
    expect((await neighbour.cuda.memoryInfo()).free).toBe(CARD - CONTEXT);
    const job = await m.start(reserve(m, 'a', 3 * GiB));
    await eventually(() => neighbour.cuda.memoryInfo()).toEqual({ total: CARD, free: 5 * GiB - CONTEXT });
    for (const version of [1, 2] as const)
      await eventually(() => watcher.nvml.memory(0, version)).toMatchObject({ total: CARD, free: 5 * GiB - CONTEXT });
    expect(await job.cuda.memoryInfo()).toEqual({ total: 3 * GiB, free: 3 * GiB - CONTEXT });
    expect(noticeOf(m, watcher)).toBeUndefined();
    await expectRoom(neighbour.cuda, 5 * GiB - CONTEXT);
    await job.agent.kill();
    await expectRoom(neighbour.cuda, CARD - CONTEXT);
  });

  test('is kept from Vulkan, and for it; and a placed job’s list has only its cards', async (t) => {
    const rig = workstation(t);
    const { m } = rig;
    const { vulkan: job } = await startVulkan(t, rig, reserve(m, 'a', 3 * GiB, { cards: [1] }));
    expect(await job.devices()).toEqual({ status: 0, ids: [1, INTEGRATED] });
    await job.open({ id: 1 });
    const { vulkan: neighbour } = await startVulkan(t, rig, {});
    await neighbour.open({ id: 1 });
    const free = async (id: number) => (await neighbour.heaps({ id })).map(({ budget, usage }) => budget - usage)[0];
    await eventually(() => free(1)).toBe(5 * GiB - DEVICE);
    expect(await free(0)).toBe(8 * GiB);
    await neighbour.expectRoom(5 * GiB - DEVICE);
    await granted(neighbour.alloc(5 * GiB - DEVICE));
    await job.expectRoom(3 * GiB - DEVICE);
  });

  test('holds across PID namespaces, and where NVML has no figure for a process', async (t) => {
    const m = card(t, { nvmlPids: 'none' });
    const job = await m.start(reserve(m, 'a', 3 * GiB), { wrapper: pidNamespace(t) });
    await takeAll(await m.start({}, { wrapper: pidNamespace(t) }));
    await expectRoom(job.cuda, 3 * GiB - CONTEXT);
  });

  test('of `run` is kept before its job uses the card, and while any of its processes outlives the launcher', async (t) => {
    const m = card(t);
    const neighbour = await m.start({});
    const script = 'sleep 60 & echo $!; wait';
    const [command, ...rest] = [...runs('--reserve 3GiB'), 'sh', '-c', script];
    const run = spawn(command!, rest, { env: m.bareEnv(m.sim.env), stdio: ['ignore', 'pipe', 'inherit'] });
    t.onTestFinished(() => void run.kill('SIGKILL'));
    const sleeper = Number(await once(run.stdout, 'data'));
    await expectRoom(neighbour.cuda, 5 * GiB - CONTEXT);
    const launcher = () =>
      addon()
        .readNotices(folderOf(m))
        .find(({ kind }) => kind === 'launcher')!;
    process.kill(launcher().pid, 'SIGKILL');
    await eventually(launcher).toMatchObject({ hasOwner: false });
    await expectRoom(neighbour.cuda, 5 * GiB - CONTEXT);
    process.kill(sleeper, 'SIGKILL');
    await eventually(launcher).toBeUndefined();
    await expectRoom(neighbour.cuda, CARD - CONTEXT);
  });

  test('is seen at once when a waiting launcher moves its claim from another card', async (t) => {
    const m = card(t, { cards: Array(2).fill({ bytes: CARD }) });
    const [neighbour, owner] = [await m.start({}), m.bare()];
    const claim = (index: number): Buffer => {
      const notice = readFileSync(fileOf(m, noticeOf(m, neighbour)!.id)).fill(0, 64);
      notice.writeUInt16LE(2, 18); // kind
      notice.writeBigUInt64LE(1n, 24); // id
      notice.writeBigUInt64LE((2n << 48n) | BigInt(3 * GiB), 80); // size
      notice.writeBigUInt64LE(1n, 88); // group
      notice.writeBigUInt64LE(1n, 376); // held
      notice.write(uuidOf(m, index).slice(4).replaceAll('-', ''), 384, 'hex');
      return sealed(notice);
    };
    const file = await post(m, owner, 1, claim(1));
    await m.tick(neighbour);
    await expectRoom(neighbour.cuda, CARD - CONTEXT);
    writeFileSync(file, claim(0), { flag: 'r+' });
    await eventually(() => roomOn(m).roomBytes).toBe(5 * GiB - CONTEXT);
    await expectRoom(neighbour.cuda, 5 * GiB - CONTEXT);
  });

  test('has no room for a neighbour’s context', async (t) => {
    const m = card(t);
    const job = await m.start(reserve(m, 'a', CARD - 96 * MiB));
    await expect(m.spawn({}).cuda.start()).rejects.toThrow(`error ${OOM}`);
    expect(m.sim.truth().cards[0]!.contextsMade, 'not even on trial').toBe(1);
    await expectRoom(job.cuda, CARD - 96 * MiB - CONTEXT);
  });

  test('is not lent for a context that costs more than was known', async (t) => {
    const m = card(t);
    const job = await m.start(reserve(m, 'a', CARD - 400 * MiB));
    m.sim.set({ contextBytes: 500 * MiB });
    const neighbour = m.spawn({});
    await expect(neighbour.cuda.start()).rejects.toThrow(`error ${OOM}`);
    expect(heldBy(m, neighbour)).toBe(0);
    await expectRoom(job.cuda, CARD - 400 * MiB - CONTEXT);
  });

  test('is kept from a neighbour that has run out of descriptors', async (t) => {
    const m = card(t);
    const [job, neighbour] = [await m.start(reserve(m, 'a', 3 * GiB)), await m.start({})];
    const RLIMIT_NOFILE = 7;
    expect((await neighbour.agent.call('setrlimit', RLIMIT_NOFILE, Buffer.alloc(16))).status).toBe(0);
    await takeAll(neighbour);
    expect(heldBy(m, neighbour)).toBe(5 * 1024);
    await expectRoom(job.cuda, 3 * GiB - CONTEXT);
  });

  test('is all there for each of its processes in turn, on a full card', async (t) => {
    const m = card(t);
    const env = reserve(m, 'a', 3 * GiB, { memory: 6 * GiB });
    const programs = [await m.start(env), await m.start(env)];
    await takeAll(await m.start({}));
    for (let turn = 0; turn < 8; turn++) {
      const { cuda } = programs[turn % 2]!;
      await cuda.free(await granted(cuda.alloc(turn % 3 ? 3 * GiB - 2 * CONTEXT : 2 * MiB)));
    }
  });

  test('is waited for only once where a program outside the shim has taken it', async (t) => {
    const m = card(t);
    const job = await m.start(reserve(m, 'a', 3 * GiB));
    m.sim.set({ neighbourBytes: 7 * GiB });
    expect((await job.cuda.alloc(2 * GiB)).status).toBe(OOM);
    expect(job.stderr()).toContain('the card itself is out of memory');
    const calls = m.fault({ call: 'cuMemAlloc', action: 'count', times: 0 });
    expect((await job.cuda.alloc(2 * GiB)).status).toBe(OOM);
    expect(calls().seen).toBe(1);
    await granted(job.cuda.alloc(512 * MiB));
  });

  test('waits for a dead process’s memory, which is nobody’s room until the card has it back', async (t) => {
    const attempt = async () => {
      const m = card(t, { releaseMs: 3_600_000 });
      const env = reserve(m, 'a', 4 * GiB);
      const [first, second, neighbour] = [await m.start(env), await m.start(env), await m.start({})];
      await granted(first.cuda.alloc(3 * GiB));
      await takeAll(neighbour);
      await first.agent.kill();
      expect(roomOn(m).roomBytes).toBeLessThan(0);
      expect((await neighbour.cuda.alloc(64 * MiB)).status).toBe(OOM);
      const began = performance.now();
      const release = () => m.sim.set({ releaseMs: 0 });
      const [{ status }] = await Promise.all([second.cuda.alloc(4 * GiB - CONTEXT), sleep(300).then(release)]);
      return { status, tookMs: performance.now() - began, said: second.stderr() };
    };
    // It waits for 2 s, which a stall can use up.
    const outcome = await someWindow(attempt, ({ status, tookMs }) => status === 0 || tookMs < 2000);
    expect(outcome).toMatchObject({ status: 0, said: '' });
  });
});

describe('a burst', () => {
  test('gets only unreserved room, and the floor stays', async (t) => {
    const m = card(t);
    const other = await m.start(reserve(m, 'a', 3 * GiB));
    const job = await m.start(reserve(m, 'b', 2 * GiB, { memory: 7 * GiB }));
    const blocks = await takeAll(job);
    expect(heldBy(m, job)).toBe(5 * 1024);
    await expectRoom(other.cuda, 3 * GiB - CONTEXT);
    for (const block of blocks) await job.cuda.free(block);
    const neighbour = await m.start({});
    await takeAll(neighbour);
    expect(heldBy(m, neighbour)).toBe(3 * 1024);
    await expectRoom(job.cuda, 2 * GiB - CONTEXT);
  });

  test('holds a lease that shrinks as the card fills, and that it gives back', async (t) => {
    const m = card(t);
    const neighbour = await m.start({});
    const unusedAfter = async (bytes: number) => {
      await granted(neighbour.cuda.alloc(bytes));
      return noticeOf(m, neighbour)!.cards[0]!.leaseBytes / MiB - heldBy(m, neighbour);
    };
    const early = await unusedAfter(GiB);
    expect(early).toBeGreaterThan(256);
    expect(await unusedAfter(6 * GiB)).toBeLessThan(early / 4);
    await m.start(reserve(m, 'a', 512 * MiB));
    await eventually(() => roomOn(m).roomBytes).toBe(512 * MiB - CONTEXT);
  });

  test('that is stopped keeps its lease, which a new reserve leaves to it', async (t) => {
    const m = card(t);
    const neighbour = await m.start({});
    await granted(neighbour.cuda.alloc(GiB));
    process.kill(neighbour.agent.pid, 'SIGSTOP');
    const { roomBytes, card: figures } = roomOn(m);
    expect(roomBytes).toBeLessThan(figures.freeBytes!);
    const bytes = Math.floor(roomBytes / (2 * MiB)) * 2 * MiB;
    const job = await m.start(reserve(m, 'a', bytes));
    process.kill(neighbour.agent.pid, 'SIGCONT');
    await takeAll(neighbour);
    await expectRoom(job.cuda, bytes - CONTEXT);
  });

  test('is not held back by others’ leases while nothing is reserved', async (t) => {
    const m = card(t);
    const [stopped, neighbour] = [await m.start({}), await m.start({})];
    await granted(stopped.cuda.alloc(GiB));
    process.kill(stopped.agent.pid, 'SIGSTOP');
    await expectRoom(neighbour.cuda, 7 * GiB - 2 * CONTEXT);
  });
});

describe('nested', () => {
  test('a reserve is carved from its parent’s, and kept from the parent’s own processes', async (t) => {
    const m = card(t);
    const outer = reserve(m, 'a', 4 * GiB);
    const [parent, neighbour] = [await m.start(outer), await m.start({})];
    const child = await m.start(reserve(m, 'b', GiB, { inside: outer }));
    await m.tick(parent);
    await Promise.all([takeAll(parent), takeAll(neighbour)]);
    await takeAll(neighbour);
    expect([heldBy(m, parent), heldBy(m, neighbour)]).toEqual([3 * 1024, 4 * 1024]);
    await expectRoom(child.cuda, GiB - CONTEXT);
  });

  test('an unused reserve counts against every limit above it, and no other', async (t) => {
    const m = card(t);
    const top = { VGPU_GROUP: 'team', ...limited(4 * GiB) };
    const middle = { ...within(m, top), VGPU_GROUP: 'project', ...limited(2 * GiB) };
    const job = await m.start(reserve(m, 'a', GiB, { inside: middle }));
    const [near, far, outside] = [await m.start(middle), await m.start(top), await m.start(limited(2 * GiB))];
    await eventually(() => near.cuda.memoryInfo()).toEqual({ total: 2 * GiB, free: GiB - CONTEXT });
    for (const program of [far, near, outside]) await takeAll(program);
    expect([heldBy(m, near, far), heldBy(m, outside)]).toEqual([3 * 1024, 2 * 1024]);
    expect(far.stderr()).toMatch(/group team uses \d+ of its 4096 MiB, and \d+ more are kept for other jobs/);
    await expectRoom(job.cuda, GiB - CONTEXT);
  });

  test('a job can only narrow the cards that it was placed on', async (t) => {
    const m = card(t, { cards: Array(3).fill({ bytes: CARD }) });
    const outer = { [CARDS_VARIABLE]: [uuidOf(m, 0), uuidOf(m, 1)].join() };
    const { cuda, stderr } = m.spawn({ ...within(m, outer), [CARDS_VARIABLE]: [uuidOf(m, 1), uuidOf(m, 2)].join() });
    for (const other of [0, 2]) await expect(cuda.start(other)).rejects.toThrow(`error ${OOM}`);
    expect(stderr()).toContain('this job was placed on other cards');
    await cuda.start(1);
    expect([await m.peak(0), await m.peak(2)]).toEqual([0, 0]);
  });
});

describe('a notice', () => {
  test.for([
    ['deleted', (path: string) => rmSync(path)],
    ['deleted with its folder', (path: string) => rmSync(join(path, '..'), { recursive: true })],
    ['truncated', (path: string) => truncateSync(path)],
    ['overwritten', (path: string) => writeFileSync(path, Buffer.alloc(5000, 0xff))],
  ] as const)('is made again if it is %s', async ([, damage], t) => {
    const m = card(t);
    const job = await m.start(reserve(m, 'a', 3 * GiB));
    damage(fileOf(m, noticeOf(m, job)!.id));
    await granted(job.cuda.alloc(GiB));
    damage(fileOf(m, readdirSync(folderOf(m))[0]!.slice(0, 16)));
    await eventually(() => noticeOf(m, job)).toBeDefined();
    await expectRoom((await m.start({})).cuda, 5 * GiB - CONTEXT);
  });

  test('goes with its process, though a forked child lives on', async (t) => {
    const m = card(t);
    const [ending, killed] = [await m.start({}), await m.start({}, { forks: 1 })];
    await ending.agent.stop();
    expect(readdirSync(folderOf(m))).toHaveLength(1);
    const child = await killed.agent.fork();
    process.kill(killed.agent.pid, 'SIGKILL');
    await eventually(() => noticeOf(m, killed)).toBeUndefined();
    expect(readdirSync(folderOf(m))).toEqual([]);
    expect((await child.caller.call('getpid')).status).toBe(child.pid);
  });

  test('follows its process to another user', async (t) => {
    const m = card(t);
    t.skip(process.getuid!() !== 0, 'needs root');
    chmodSync(m.home, 0o1777);
    const job = await m.start(reserve(m, 'a', 3 * GiB));
    expect((await job.agent.call('setuid', 1001)).status).toBe(0);
    await eventually(() => noticeOf(m, job)?.uid).toBe(1001);
    await expectRoom((await m.start({})).cuda, 5 * GiB - CONTEXT);
  });

  test('is in VGPU_MACHINE_DIR, where jobs with nothing else in common meet', async (t) => {
    const m = card(t);
    const apart = (name: string) => ({ VGPU_HOME: join(m.home, name), VGPU_MACHINE_DIR: join(m.home, 'shared') });
    await m.start({ ...reserve(m, 'a', 3 * GiB), ...apart('one') });
    await expectRoom((await m.start(apart('two'))).cuda, 5 * GiB - CONTEXT);
    expect(() => addon().machineFolder({ VGPU_MACHINE_DIR: 'shared' })).toThrow(/relative path/);
  });

  test.for(['a file', 'closed'])('is done without where the folder is %s, and the limit holds', async (what, t) => {
    const m = card(t);
    if (what === 'a file') writeFileSync(folderOf(m), '');
    else mkdirSync(folderOf(m), 0o700);
    const { cuda, stderr } = await startAs(t, m, 1001, limited(GiB));
    expect(stderr()).toBe('');
    await expectRoom(cuda, GiB - CONTEXT);
    expect((await startAs(t, m, 1002, reserve(m, 'a', GiB))).stderr()).toMatch(
      /^vgpu: other jobs cannot see [^\n]+\n$/,
    );
  });
});

test('when the card itself runs out, one line says who holds it', async (t) => {
  const m = card(t);
  const [outsider, neighbour, job] = [m.bare(), await startAs(t, m, 65534), await m.start(limited(4 * GiB))];
  await outsider.cuda.start();
  await granted(outsider.cuda.alloc(4 * GiB));
  await granted(neighbour.cuda.alloc(2 * GiB));
  for (let i = 0; i < 3; i++) expect((await job.cuda.alloc(2 * GiB)).status).toBe(OOM);
  const [line, ...rest] = job.stderr().trimEnd().split('\n');
  expect(rest).toEqual([]);
  expect(line).toContain('the card itself is out of memory, with 6528 of its 8192 MiB in use');
  expect(line).toMatch(
    new RegExp(
      `agent \\(${outsider.agent.pid}, user \\w+\\) with 4224 MiB, agent \\(${neighbour.agent.pid}, user nobody\\) with 2176`,
    ),
  );
});
