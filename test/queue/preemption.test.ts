// A preemptible job gives way, all of it, and no other does.
import { existsSync } from 'node:fs';
import { expect, test } from 'vitest';
import { bin } from '../cli/helpers';
import { simulated } from '../support';
import { job, queued, started } from './support';

const TRY_AGAIN = { code: 75, signal: null };

/** Enough that signalling them all takes a while. */
const WORKERS = 'for i in $(seq 300); do sleep 100 & done';

test('one job gets SIGTERM and status 75, and the other goes on', async (t) => {
  const m = simulated(t);
  const older = await started(t, m, '--reserve 12GiB --priority low --preemptible');
  const script = 'trap "echo saved >&2; exit 0" TERM; echo "on 0."; sleep 100 & wait';
  const younger = await started(t, m, '--reserve 12GiB --priority low --preemptible --report -', '0', script);
  await queued(t, m, '--reserve 12GiB --priority low');
  await started(t, m, '--reserve 8GiB');
  expect(await younger.ended).toEqual(TRY_AGAIN);
  await younger.says(/saved\n.*Run it again/s);
  await younger.says('"exitCode": 0');
  expect(await older.finish()).toEqual({ code: 0, signal: null });
});

test('a script has its SIGTERM before it sees any of its workers end', async (t) => {
  const m = simulated(t);
  const script = `trap "echo saved; exit" TERM; ${WORKERS}; echo "on 0."; wait $!; echo "went on"`;
  const victim = await started(t, m, '--reserve 20GiB --preemptible', '0', script);
  await started(t, m, '--reserve 8GiB --priority high');
  expect(await victim.ended).toEqual(TRY_AGAIN);
  expect(victim.output()).toContain('saved\n');
  expect(victim.output()).not.toContain('went on');
});

test('a `run` inside the job does not pass on a second SIGTERM', async (t) => {
  const m = simulated(t);
  // The workers lie between the inner `run` and the trap, so that two signals would not merge.
  const counter = 'trap "echo term" TERM; echo counting; while :; do sleep 100 & wait $!; done';
  const script = `${bin} run --report - -- sh -c '${counter}' & ${WORKERS}; echo "on 0."; wait`;
  const victim = await started(t, m, '--reserve 20GiB --preemptible --grace 1s', '0', script);
  await victim.says('counting');
  await started(t, m, '--reserve 8GiB --priority high');
  expect(await victim.ended).toEqual(TRY_AGAIN);
  expect(victim.output().match(/^term$/gm)).toHaveLength(1);
});

test('SIGKILL follows the grace period, and reaches a process that has left the session', async (t) => {
  const m = simulated(t);
  const script = `(trap "" TERM; setsid sh -c 'echo "pid $$"; echo "on 0."; exec sleep 100' &); sleep 100`;
  const victim = await started(t, m, '--reserve 20GiB --preemptible --grace 1s', '0', script);
  const orphan = `/proc/${/pid (\d+)/.exec(victim.output())![1]}`;
  const high = job(t, m, '--reserve 8GiB --priority high', `test -e ${orphan}; echo "on $?."`);
  await victim.says('SIGKILL follows in 1 s');
  await high.starts('1');
  expect(await victim.ended).toEqual(TRY_AGAIN);
  expect(existsSync(orphan)).toBe(false);
});

test('a job that is stopped is passed over for one that can leave', async (t) => {
  const m = simulated(t);
  const awake = await started(t, m, '--reserve 12GiB --preemptible');
  const stopped = await started(t, m, '--reserve 12GiB --preemptible');
  process.kill(-stopped.pid, 'SIGSTOP');
  await started(t, m, '--reserve 8GiB --priority high');
  expect(await awake.ended).toEqual(TRY_AGAIN);
  process.kill(-stopped.pid, 'SIGCONT');
  expect(await stopped.finish()).toEqual({ code: 0, signal: null });
});
