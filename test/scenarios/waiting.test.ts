// Nobody waits for anybody, and nobody is refused for a passing reason.
import { readFileSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { describe, expect, test } from 'vitest';
import { Cuda, OUT } from '../../lib/harness/agent';
import type { Fault } from '../../lib/harness/simulator';
import { compile, SHARED } from '../exec/fixtures';
import {
  arrayShape,
  eventually,
  expectRoom,
  GiB,
  granted,
  isStopped,
  KINDS,
  limited,
  MANAGED,
  MiB,
  needsPlainProcess,
  OOM,
  type Program,
  shim,
  shown,
  simulated,
  someWindow,
} from '../support';

/** All that a program does in its life. A sibling is caught inside each of its driver calls in turn. */
async function live({ cuda }: Program) {
  await cuda.start();
  for (const allocator of KINDS) await (await allocator.take(cuda, 256 * MiB)).release();
  await cuda.alloc(8 * GiB);
  await cuda.must('cuDevicePrimaryCtxReset_v2', 0);
}

describe.for([false, true])('a sibling is caught inside a driver call (after its effect: %s)', (after) => {
  test.for(['kill', 'stop'] as const)('by SIG%s, for every call: others go on', async (action, t) => {
    needsPlainProcess(t);
    const m = simulated(t);
    const limit = m.limit(2 * GiB, 2);
    const { cuda } = await m.start(limit);
    for (let nth = 1, finished = false; !finished; nth++) {
      const victim = m.spawn(limit);
      m.sim.clearFaults();
      m.sim.fault({ call: '*', pid: victim.agent.pid, nth, action, after });
      let ended = false;
      live(victim)
        .then(
          () => (finished = true),
          () => {},
        )
        .finally(() => (ended = true));
      await expect.poll(() => ended || isStopped(victim.agent.pid), { interval: 2, timeout: 20_000 }).toBe(true);

      await cuda.must('cuMemFree_v2', await granted(cuda.alloc(GiB)));
      expect(await shown(m, cuda), `call ${nth}`).toBeGreaterThanOrEqual(m.context);
      await victim.agent.kill();
      await expectRoom(cuda, limit - m.context);
      expect(nth, 'calls in a life').toBeLessThan(1000);
    }
  });
});

test('a stopped process keeps its charge, a call in flight included, and goes on afterwards', async (t) => {
  const m = simulated(t);
  const [victim, { cuda }] = await m.pair();
  m.fault({ call: 'cuMemAlloc', pid: victim.agent.pid, action: 'stop' });
  const pending = victim.cuda.alloc(768 * MiB);
  await eventually(() => isStopped(victim.agent.pid)).toBe(true);
  await expectRoom(cuda, 256 * MiB);
  victim.agent.child.process.kill('SIGCONT');
  await victim.cuda.free(await granted(pending));
  await expectRoom(cuda, GiB);
});

test.for(['cuMemAlloc', 'cuMemFree'])('a thread stuck in %s holds up no other thread', async (call, t) => {
  const m = simulated(t);
  const { agent, cuda } = await m.start();
  const stuck = new Cuda(agent.thread(1));
  await stuck.start();
  const fault = m.fault({ call, action: 'hang' });
  const pending = stuck.alloc(256 * MiB).then(({ value }) => stuck.free(value));
  await eventually(() => fault().struck).toBe(1);
  await expectRoom(cuda, 768 * MiB);
  m.sim.clearFaults();
  expect(await pending).toBe(0);
  await expectRoom(cuda, GiB);
});

test('a tick that is stuck in NVML holds up no allocation that fits, and no exit', async (t) => {
  const m = simulated(t);
  const { agent, cuda } = await m.start();
  const fault = m.fault({ call: 'nvml*', action: 'hang' });
  await eventually(() => fault().struck).toBe(1);
  await cuda.must('cuMemFree_v2', await granted(cuda.alloc(512 * MiB)));
  await cuda.memoryInfo();
  expect(await agent.stop()).toMatchObject({ code: 0 });
});

test('a sibling that dies while a slow call looks for room is refunded before that call is refused', async (t) => {
  const m = simulated(t);
  const [holder, { agent, cuda }] = await m.pair();
  await granted(holder.cuda.alloc(GiB));
  const queries = m.fault({ call: 'nvmlDeviceGetMemoryInfo', pid: agent.pid, action: 'hang', times: 0 });
  await eventually(() => queries().struck).toBe(1); // the tick, which would drop the dead
  const pending = cuda.alloc(32 * MiB);
  await eventually(() => queries().struck).toBe(2);
  await holder.agent.kill();
  m.sim.clearFaults();
  await granted(pending);
});

test('memory that a sibling frees while a call looks for room is not taken for unseen memory', async (t) => {
  needsPlainProcess(t);
  const m = simulated(t);
  const stopper = compile('scenarios/stop-in-calloc.c', SHARED);
  const limit = limited(m.limit(GiB, 2));
  const holder = await m.start(limit);
  for (let nth = 1; ; nth++) {
    const { agent, cuda } = await m.start({ ...limit, LD_PRELOAD: `${shim}:${stopper}` });
    await cuda.free(await granted(cuda.alloc(32 * MiB)));
    const pointer = await granted(holder.cuda.alloc(32 * MiB));
    await agent.call('stop_in_calloc', nth);
    let ended = false;
    const pending = cuda.alloc(GiB).finally(() => (ended = true));
    await eventually(() => ended || isStopped(agent.pid)).toBe(true);
    if (ended) return expect(nth, 'stops in a refusal').toBeGreaterThan(1);
    await holder.cuda.free(pointer);
    agent.child.process.kill('SIGCONT');
    expect((await pending).status, `stop ${nth}`).toBe(0);
    await agent.kill();
  }
});

test('managed memory that a sibling has been refunded, and still lists, is not taken for unseen memory', async (t) => {
  const m = simulated(t);
  const [holder, asker] = await m.pair();
  const path = m.ledgers().find((each) => each.includes('/env@'))!;
  const words = () => new Uint32Array(readFileSync(path).buffer);
  const before = words();
  const block = await MANAGED.take(holder.cuda, 64 * MiB);
  const during = words();
  await block.release();
  holder.agent.child.process.kill('SIGSTOP');
  await eventually(() => isStopped(holder.agent.pid)).toBe(true);
  // As if it had been stopped between the refund and the store of its figure for that kind.
  const kind = words().findLastIndex((word, i) => !word && !before[i] && during[i]);
  expect(kind).toBeGreaterThan(0);
  const file = await open(path, 'r+');
  await file.write(Uint32Array.of(during[kind]!), 0, 4, kind * 4);
  await file.close();
  await granted(asker.cuda.alloc(32 * MiB)); // a card that has not moved is not sampled again
  await expectRoom(asker.cuda, GiB - 32 * MiB);
});

test('an address that is freed on one thread and given at once to another stays charged', async (t) => {
  const m = simulated(t, { nvmlPids: 'none', addressReuse: true });
  const { agent, cuda } = await m.start(4 * GiB);
  const freeing = new Cuda(agent.thread(1));
  await freeing.start();
  const before = await shown(m, cuda);
  const pointer = await granted(cuda.alloc(256 * MiB));
  const fault = m.fault({ call: 'cuMemFree', action: 'hang', after: true });
  const pending = freeing.free(pointer);
  await eventually(() => m.used()).toBe(m.context);
  expect(await granted(cuda.alloc(256 * MiB))).toBe(pointer);
  expect(fault().struck).toBe(1);
  m.sim.clearFaults();
  await pending;
  expect(await shown(m, cuda)).toBe(before + 256 * MiB);
  await cuda.must('cuMemFree_v2', pointer);
  expect(await shown(m, cuda)).toBe(before);
});

test('a free in flight is waited for, where its refund makes room', async (t) => {
  const m = simulated(t);
  const [holder, { agent, cuda }] = await m.pair();
  const askDuringFree = async (fault: Fault) => {
    m.sim.clearFaults();
    const frees = m.fault({ call: 'cuMemFree', pid: holder.agent.pid, ...fault });
    const freed = holder.cuda.free(await granted(holder.cuda.alloc(768 * MiB)));
    await (fault.delayMs ? agent.call('usleep', 10_000) : eventually(() => frees().struck).toBe(1));
    const began = performance.now();
    const { status, value } = await cuda.alloc(768 * MiB);
    const tookMs = performance.now() - began;
    m.sim.clearFaults();
    await Promise.all([freed, cuda.free(value)]);
    return { status, tookMs };
  };
  // It is waited for 100 ms, which a busy machine can use up.
  const stuck = await askDuringFree({ action: 'hang' });
  expect(stuck.status).toBe(OOM);
  expect(stuck.tookMs).toBeGreaterThanOrEqual(100);
  await someWindow(
    () => askDuringFree({ delayMs: 50 }),
    ({ status }) => status === 0,
  );
  expect(await m.peak()).toBeLessThanOrEqual(m.limit(GiB, 2));
});

test('threads that start together share one primary context, and one charge', async (t) => {
  const m = simulated(t, { contextMs: 50 });
  const { agent, cuda } = m.spawn();
  await Promise.all(Array.from({ length: 8 }, (_, i) => new Cuda(agent.thread(i + 1)).start()));
  await cuda.start();
  await expectRoom(cuda, GiB);
});

test('a small array’s page is charged, though a sibling frees one just then', async (t) => {
  const m = simulated(t);
  const [maker, sibling] = await m.pair();
  const page = await granted(sibling.cuda.alloc(2 * MiB));
  // Two fit in a page, so the fifth takes a third page, though all five would pack into two.
  const create = () => maker.cuda.must('cuArray3DCreate_v2', OUT, arrayShape(384, 128));
  for (let i = 0; i < 4; i++) await create();
  const fault = m.fault({ call: 'cuArray3DCreate', nth: 2, action: 'hang', after: true }); // the first call measures it
  const fifth = create();
  await eventually(() => fault().struck).toBe(1);
  await sibling.cuda.must('cuMemFree_v2', page);
  m.sim.clearFaults();
  await fifth;
  await sibling.cuda.alloc(m.limit(GiB, 2) - (await m.used()) + 2 * MiB);
  expect(await m.used()).toBeLessThanOrEqual(m.limit(GiB, 2));
});
