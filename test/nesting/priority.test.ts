// A group's priority: where it comes from, and what its processes make of it. test/compute has what it does to a card.
import { readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { hamiPod, json, launch, stateFiles, vgpu, write } from '../cli/helpers';
import { eventually, type Program, simulated } from '../support';
import { DAMAGES, mappedLedgers, runs, started, ticks } from './support';
import { Workstation } from './workstation';

const LOGS = { LIBCUDA_LOG_LEVEL: '3' };

/** By the shim's own last word on it. */
const priorityOf = (program: Program) =>
  [...program.stderr().matchAll(/priority is now (\w+)/g)].at(-1)?.[1] ?? 'normal';

test('CUDA_TASK_PRIORITY counts as in HAMi, behind VGPU_PRIORITY', async (t) => {
  const m = simulated(t);
  for (const [value, priority] of Object.entries({ 0: 'high', 1: 'normal', '': 'normal', 2: 'low', ' "10" ': 'low' }))
    expect(priorityOf(await m.start({ ...LOGS, CUDA_TASK_PRIORITY: value })), value).toBe(priority);
  expect(priorityOf(await m.start({ ...LOGS, VGPU_PRIORITY: 'Low', CUDA_TASK_PRIORITY: '0' }))).toBe('low');
  await expect(m.start({ CUDA_TASK_PRIORITY: '-1' })).rejects.toThrow("CUDA_TASK_PRIORITY: '-1' is not a priority");
  await expect(m.start({ VGPU_PRIORITY: 'top' })).rejects.toThrow('write high, normal or low');
});

test('ignore-task-priority in the machine’s folder turns off HAMi’s variable alone', async (t) => {
  const m = simulated(t);
  write(join(m.home, 'node', 'ignore-task-priority'), '');
  const env = { ...LOGS, VGPU_MACHINE_DIR: join(m.home, 'node') };
  for (const value of ['0', '2', 'junk'])
    expect(priorityOf(await m.start({ ...env, CUDA_TASK_PRIORITY: value }))).toBe('normal');
  expect(priorityOf(await m.start({ ...env, VGPU_PRIORITY: 'low' }))).toBe('low');
});

test('set-limit reaches a running group, holds down the runs inside it, and unset-limit undoes it', async (t) => {
  const m = simulated(t);
  const [plain, high] = await Promise.all([launch(m, '', LOGS), launch(m, '--priority high', LOGS)]);
  const both = () => [plain, high].map(priorityOf);
  expect(both()).toEqual(['normal', 'high']);

  expect(await m.cli('set-limit', '--priority', 'low')).toContain('Group default: low priority (set-limit)');
  await eventually(both).toEqual(['low', 'low']);
  expect((await json(m, 'status')).groups).toMatchObject([
    { name: 'default', priority: 'low', prioritySource: 'set-limit', effectivePriority: 'low' },
    { kind: 'private', priority: 'high', effectivePriority: 'low' },
  ]);
  expect((await vgpu(m, 'run --priority high -- true')).stderr).toContain('its priority stays low (group default');

  await m.cli('unset-limit');
  await eventually(both).toEqual(['normal', 'high']);
  expect(stateFiles(m).filter((file) => file.endsWith('.conf'))).toEqual([]);
});

test('a descendant can lower its priority, and cannot raise it', async (t) => {
  const m = simulated(t);
  const under = async (...wrapper: string[]) => priorityOf(await started(m.bare(LOGS, { wrapper })));
  expect(
    await Promise.all([
      under(...runs('--priority high', '--memory 1GiB')),
      under(...runs('--priority high'), 'env', 'VGPU_PRIORITY=low'),
      under(...runs('--priority low', '--priority high')),
      under(...runs('--priority normal'), 'env', 'VGPU_PRIORITY=', 'CUDA_TASK_PRIORITY=0'),
    ]),
  ).toEqual(['high', 'low', 'low', 'normal']);
});

test('a named group takes the first priority that is brought, and another makes a child', async (t) => {
  const m = simulated(t);
  const team = (priority: string) => m.start({ ...LOGS, VGPU_GROUP: 'team', VGPU_PRIORITY: priority });
  const programs = [await team('high'), await team(''), await team('low')];
  expect(programs.map(priorityOf)).toEqual(['high', 'high', 'low']);
  expect((await json(m, 'status')).groups).toMatchObject([
    { name: 'team', priority: 'high', prioritySource: 'environment' },
    { kind: 'environment', parent: 'team', priority: 'low' },
  ]);
  for (const { agent } of programs) await agent.stop();
  expect(priorityOf(await team(''))).toBe('normal');
});

test('a pod’s priority can be raised from its node, for its later processes too', async (t) => {
  const m = simulated(t);
  const pod = hamiPod(m, 'lab', 'server', '0a1b2c3d-0000-4000-8000-000000000001');
  const env = { ...pod.env, ...LOGS, CUDA_TASK_PRIORITY: '1' };
  const first = await m.start(env);
  const { group } = await json(m, 'set-limit --pod lab/server --priority high', pod.node);
  expect(group).toMatchObject({ priority: 'high', prioritySource: 'set-limit' });
  await eventually(() => priorityOf(first)).toBe('high');
  await first.agent.stop();
  expect(priorityOf(await m.start(env))).toBe('high');
});

test('a saved priority outlives its ledger and other changes, in a line that older releases pass over', async (t) => {
  const m = simulated(t);
  await m.cli('set-limit', '--group', 'batch', '--priority', 'low');
  const { savedIn, group } = await json(m, 'set-limit 4GiB --group batch');
  expect(readFileSync(savedIn, 'utf8').match(/^[^#\n].*/gm)).toEqual(['CUDA_DEVICE_MEMORY_LIMIT=4GiB']);
  rmSync(group.ledger);
  expect(await m.cli('status')).toContain('Group batch: idle, low priority (set-limit)');
  expect(priorityOf(await m.start({ ...LOGS, VGPU_GROUP: 'batch' }))).toBe('low');
  expect((await vgpu(m, 'set-limit --priority low --device 0')).stderr).toContain('without --device');
});

test('a priority that is saved nowhere outlives the loss of its ledger and its record', async (t) => {
  const m = simulated(t);
  const env = { ...LOGS, VGPU_LEDGER: join(m.home, 'by-path.ledger') };
  const job = await m.start(env);
  await m.cli('set-limit', '--ledger', env.VGPU_LEDGER, '--priority', 'low');
  await eventually(() => priorityOf(job)).toBe('low');
  rmSync(`${env.VGPU_LEDGER}.record`);
  DAMAGES.deleted!(env.VGPU_LEDGER);
  await eventually(() => mappedLedgers(job)).toEqual([env.VGPU_LEDGER]);
  await ticks(m, [job]);
  expect([job, await m.start(env)].map(priorityOf)).toEqual(['low', 'low']);
});

test('root’s priority for users binds their running jobs, and one user’s own comes first', async (t) => {
  const w = await Workstation.boot(t);
  await w.install();
  const options = { env: { ...LOGS, VGPU_PRIORITY: 'high' } };
  const jobs = [await w.start('first', options), await w.start('second', options)];
  await w.must('root', 'set-limit --each-user --priority low');
  await w.must('root', 'set-limit --user second --priority normal');
  await eventually(() => jobs.map(priorityOf)).toEqual(['low', 'normal']);
  expect(await w.must('first', 'status')).toMatch(/user:first.*low priority \(set-limit\)/);
  await w.must('root', 'unset-limit --each-user');
  await eventually(() => jobs.map(priorityOf)).toEqual(['high', 'normal']);
});
