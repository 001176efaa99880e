// What reserves need of a real driver. These fill the card, and so must have it to themselves. None asks for managed memory.
import { beforeEach, expect, type TestContext, test } from 'vitest';
import { formatSize } from '../../lib/core/text';
import { bin, launch } from '../cli/helpers';
import {
  eventually,
  GiB,
  granted,
  type Machine,
  MiB,
  machine,
  needsPlainProcess,
  OOM,
  type Program,
  page,
  roundDown,
  slack,
} from '../support';

// An emulated simulator can't see a kill, and this machine's `run` can't load it.
beforeEach((t) => needsPlainProcess(t));

const freeBytes = async (m: Machine) => (await m.judge.nvml.memory(0, 1)).free;
const reserve = (bytes: number) => `--reserve ${roundDown(bytes) / MiB}MiB`;
const record = (t: TestContext, detail: string, figures: object) => Object.assign(t.task.meta, { detail, figures });

/** Takes all that it is given, in ever smaller blocks, and gives their sum. */
async function takeAll({ cuda }: Program): Promise<number> {
  let taken = 0;
  for (let bytes = 64 * GiB; bytes >= page; ) {
    const { status } = await cuda.alloc(bytes);
    expect([0, OOM]).toContain(status);
    if (status === OOM) bytes /= 2;
    else taken += bytes;
  }
  return taken;
}

test('a reserve holds beside a greedy neighbour, even for a context that is made later', async (t) => {
  const m = await machine(t);
  const bytes = roundDown(m.limit(2 * GiB));
  const job = m.bare({}, { wrapper: [bin, 'run', ...reserve(bytes).split(' '), '--'] });
  await job.agent.call('getpid');
  const neighbour = await m.start({});
  const greedyBytes = await takeAll(neighbour);
  const leftBytes = await freeBytes(m);
  expect(leftBytes).toBeGreaterThanOrEqual(bytes);
  expect(leftBytes, 'what the neighbour was kept from').toBeLessThan(bytes + 256 * MiB);

  await job.cuda.start();
  const [jobBytes] = await Promise.all([takeAll(job), takeAll(neighbour)]);
  expect(jobBytes).toBeGreaterThanOrEqual(bytes - m.context - slack - 2 * page);
  const detail = `the neighbour took ${formatSize(greedyBytes)} and left ${formatSize(leftBytes)}; the job got ${formatSize(jobBytes)} beside its context`;
  record(t, detail, { reservedBytes: bytes, greedyBytes, leftBytes, jobBytes });
});

test("how late a killed process's memory comes back", async (t) => {
  const m = await machine(t);
  const idleBytes = await freeBytes(m);
  const holder = await m.start({ LD_PRELOAD: undefined });
  const heldBytes = roundDown((await holder.cuda.memoryInfo()).free / 2);
  await granted(holder.cuda.alloc(heldBytes));
  expect(await freeBytes(m)).toBeLessThan(idleBytes - heldBytes);

  const killedMs = performance.now();
  const exited = holder.agent.kill().then(() => performance.now() - killedMs);
  await expect.poll(() => freeBytes(m), { timeout: 60_000, interval: 1 }).toBeGreaterThanOrEqual(idleBytes - slack);
  const [backMs, exitMs] = [performance.now() - killedMs, await exited].map(Math.round);
  const detail = `${formatSize(heldBytes)} was free ${backMs} ms after SIGKILL, and the process ended after ${exitMs} ms`;
  record(t, detail, { heldBytes, backMs, exitMs });
});

test("a job that waits for a killed one's room can take all of it at once", async (t) => {
  const m = await machine(t);
  const bytes = roundDown(0.6 * (await freeBytes(m)));
  const first = await launch(m, reserve(bytes));
  await takeAll(first);
  const next = m.bare({}, { wrapper: [bin, 'run', ...reserve(bytes).split(' '), '--'] });
  await eventually(async () => JSON.parse(await m.cli('status', '--all', '--json')).queue).toHaveLength(1);

  const { status: pid } = await first.agent.call('getpid');
  const killedMs = performance.now();
  process.kill(pid, 'SIGKILL');
  await next.agent.call('getpid');
  const startMs = Math.round(performance.now() - killedMs);
  await next.cuda.start();
  await granted(next.cuda.alloc(roundDown(bytes - m.context - slack) - page));
  record(t, `it started ${startMs} ms after the kill`, { reservedBytes: bytes, startMs });
});
