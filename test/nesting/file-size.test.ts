// Under a hard `ulimit -f 0` a process can't make its group's ledger.
import { expect, type TestContext, test } from 'vitest';
import { execute } from '../cli/helpers';
import { eventually, expectRefusalToStart, GiB, granted, MiB, simulated, wrapper } from '../support';
import { expectMost, runs, started } from './support';

/** Root could raise the limit again. Its stderr is a file here, so that goes through a pipe. */
function noFiles(t: TestContext): string[] {
  const drop = process.geteuid!() === 0 ? wrapper(t, 'setpriv', '--bounding-set=-sys_resource') : [];
  return [...drop, 'bash', '-c', 'exec 2> >(exec cat >&2); ulimit -f 0; exec "$@"', 'bash'];
}

test('it is limited, and shares that limit with a process that can make one', async (t) => {
  const m = simulated(t);
  const first = await m.start(2 * GiB, { wrapper: noFiles(t) });
  await granted(first.cuda.alloc(512 * MiB));
  await first.agent.call('closefrom', 3);
  await m.tick(first);
  expect([m.ledgers(), first.stderr()]).toEqual([[], '']);
  await expectMost(m, [first], 2 * GiB);

  const second = await m.start(2 * GiB);
  await expectMost(m, [second], 2 * GiB);
  await expectMost(m, [first, second, await m.start(2 * GiB, { wrapper: noFiles(t) })], 2 * GiB);
});

test('a second such process gets no second limit, until the first has ended', async (t) => {
  const m = simulated(t);
  const first = await m.start(2 * GiB, { wrapper: noFiles(t) });
  const second = m.spawn(2 * GiB, { wrapper: noFiles(t) });
  expect(await second.cuda.call('cuInit', 0)).toBe(800);
  await eventually(second.stderr).toContain('`ulimit -f` is too low');

  process.kill(first.agent.pid, 'SIGSTOP');
  await expectRefusalToStart(m.spawn(2 * GiB), 'resume or end it');
  await first.agent.kill();
  await expectMost(m, [await m.start(2 * GiB, { wrapper: noFiles(t) })], 2 * GiB);
});

test('`run` works there too', async (t) => {
  const m = simulated(t);
  await expectMost(m, [await started(m.bare({}, { wrapper: [...noFiles(t), ...runs('--memory 2GiB')] }))], 2 * GiB);
});

test('`run --reserve` names that limit as the cause', async (t) => {
  const [file, ...args] = [...noFiles(t), ...runs('--reserve 2GiB'), 'true'];
  const { code, stderr } = await execute(file!, args, simulated(t).bareEnv());
  expect([code, stderr]).toEqual([1, expect.stringContaining('raise `ulimit -f`')]);
});
