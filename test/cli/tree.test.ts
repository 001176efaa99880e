// How the commands show groups that are inside each other.
import { expect, test } from 'vitest';
import { checkHealth } from '../../lib/monitor/health';
import { renderMetrics } from '../../lib/monitor/metrics/render';
import { listGroups } from '../../lib/quota/groups';
import { GiB, granted, type Machine, MiB, shim, simulated } from '../support';
import { bin, expectLimit, hamiPod, json, launch, OOM, vgpu } from './helpers';

/** A run with 4 GiB, and a neighbour that has left it only 1 GiB of their 5. */
async function squeezed(m: Machine) {
  await m.cli('set-limit', '5g');
  const [job, neighbour] = [await launch(m, '--memory 4g'), await launch(m)];
  await granted(neighbour.cuda.alloc(4 * GiB - 2 * m.context));
  expect((await job.cuda.alloc(2 * GiB)).status).toBe(OOM);
  return { job, neighbour, run: `private-${job.agent.pid}` };
}

test('status gives each group its parent, whose limit binds, and who held the memory at a refusal', async (t) => {
  const m = simulated(t);
  const { job, neighbour, run } = await squeezed(m);
  const holders = [
    { pid: neighbour.agent.pid, command: 'agent', usedBytes: 4 * GiB - m.context },
    { pid: job.agent.pid, usedBytes: m.context },
  ];
  const refusal = { group: 'default', limitBytes: 5 * GiB, usedBytes: await m.used(), holders, holderCount: 2 };
  const { groups } = await json(m, 'status');
  expect(groups).toMatchObject([
    { name: 'default', parent: null, cards: [{ usedBytes: await m.used(), lastRefusals: [refusal] }] },
    {
      name: run,
      parent: 'default',
      cards: [{ memoryBoundBy: 'default', memoryRoomBytes: GiB, lastRefusals: [refusal] }],
    },
  ]);
  expect(groups[0].processes.map(({ group }) => group).sort()).toEqual(['default', run]);
  expect((await json(m, `status --group ${run}`)).groups).toMatchObject([{ cards: [{ memoryBoundBy: 'default' }] }]);
  expect(job.stderr()).toContain(`group default uses 4096 of its 5120 MiB, held by agent (${neighbour.agent.pid})`);

  const text = await m.cli('status');
  expect(text).toContain(`\n    Group ${run}, inside default: 1 process\n`);
  expect(text).toContain('Card 0: the memory limit of default binds, with 1 GiB left.');
  expect(text).toContain(`4 GiB of group default's 5 GiB in use: agent (${neighbour.agent.pid})`);
  expect(text.match(/last refused/g)).toHaveLength(1);
  expect(text.match(new RegExp(`^ +${job.agent.pid} `, 'gm'))).toHaveLength(1);
});

test('top indents a child, and counts its memory once', async (t) => {
  const m = simulated(t);
  const { run } = await squeezed(m);
  const text = await m.cli('top', '--once');
  expect(text).toContain('groups hold 4 GiB of 24 GiB');
  expect(text).toMatch(new RegExp(`^ +└ ${run} .* 4 GiB +default `, 'm'));
});

test('the metrics say which groups are inside others', async (t) => {
  const m = simulated(t);
  const { run } = await squeezed(m);
  const env = m.bareEnv();
  const text = await renderMetrics(await checkHealth({ env, remember: false }), listGroups({ env }));
  expect(text.match(/^vgpu_group_parent_info.*/gm)).toEqual([
    `vgpu_group_parent_info{group="${run}",parent="default"} 1`,
  ]);
});

test('set-limit says which limit above a group stays lower', async (t) => {
  const m = simulated(t);
  const { run } = await squeezed(m);
  expect(await m.cli('set-limit', '8g', '--group', run)).toContain('Card 0: it stays inside default at 5 GiB.');
});

test('a node shows the runs in a pod, and can resize one', async (t) => {
  const m = simulated(t);
  const { node, env } = hamiPod(m, 'lab', 'train', 'aaaa-1');
  const job = await launch(m, '--memory 512m', { ...env, LD_PRELOAD: shim });
  const name = `lab/train:main/private-${job.agent.pid}`;
  expect((await json(m, 'status --pod train', node)).groups).toMatchObject([
    { name: 'lab/train:main', parent: null },
    { name, parent: 'lab/train:main', cards: [{ memoryLimitBytes: 512 * MiB }] },
  ]);
  expect((await vgpu(m, `set-limit 768m --group ${name}`, node)).code).toBe(0);
  await expectLimit(m, job, 768 * MiB);
});

test('runs nest eight deep, and a ninth is refused before it starts', async (t) => {
  const m = simulated(t);
  const nested = (count: number) =>
    Array.from({ length: count }, (_, depth) => `--memory ${depth === 3 ? 1 : 9 - depth}g --`).join(` ${bin} run `);
  await expectLimit(m, await launch(m, nested(8).slice(0, -3)), GiB);
  expect(await vgpu(m, `run ${nested(9)} true`)).toMatchObject({ code: 2, stderr: expect.stringContaining('8 deep') });
});
