// pynvml, gpustat and nvtop show one picture: the group's quota, its use, and its own processes.
import { setTimeout } from 'node:timers/promises';
import { expect, type TestContext, test } from 'vitest';
import { OUT } from '../../lib/harness/agent';
import { launch, TWO_CARDS } from '../cli/helpers';
import { type Env, GiB, granted, type Machine, MiB, simulated } from '../support';
import { lavapipe, startVulkan } from '../vulkan/support';
import { under } from './support';
import { Viewers } from './viewers';

const GROUP = '--group job';
const ATTACH_GLOBAL = 1;

const inGroup = (t: TestContext, m: Machine) => new Viewers(t, m, (command) => under(GROUP, command));

/** A process of the group that holds this much in all. */
async function member(m: Machine, mebibytes: number, env?: Env) {
  const { agent, cuda } = await launch(m, GROUP, env);
  const block = await granted(cuda.alloc(mebibytes * MiB - m.context));
  return { pid: agent.pid, agent, cuda, block };
}

/** A process with no shim that holds 6 GiB. */
async function neighbour(m: Machine): Promise<number> {
  const { agent, cuda } = m.bare();
  await cuda.start();
  await granted(cuda.alloc(6 * GiB - m.context));
  return agent.pid;
}

const setLimit = (m: Machine, options: string) => m.cli('set-limit', ...`${options} ${GROUP}`.split(' '));

test('with no limit they show what they show with no shim', async (t) => {
  const m = simulated(t);
  const [other, { pid }] = [await neighbour(m), await member(m, 500)];
  const cards = [{ total: 24576, used: 6644, processes: { [other]: 6144, [pid]: 500 } }];
  await new Viewers(t, m, (command) => command).expectAll(cards);
  await inGroup(t, m).expectAll(cards);
});

test('beside a 6 GiB neighbour they show the group alone, as its processes come and go', async (t) => {
  const m = simulated(t);
  await neighbour(m);
  await setLimit(m, '1GiB');
  const viewers = inGroup(t, m);
  await viewers.expectAll([{ total: 1024, used: 0, processes: {} }]);

  const [first, second] = [await member(m, 500), await member(m, 400)];
  await viewers.expectAll([{ total: 1024, used: 900, processes: { [first.pid]: 500, [second.pid]: 400 } }]);
  expect(await second.cuda.memoryInfo()).toEqual({ total: GiB, free: 124 * MiB });

  await first.agent.kill();
  await viewers.expectAll([{ total: 1024, used: 400, processes: { [second.pid]: 400 } }]);
});

test('another group’s processes are left out', async (t) => {
  const m = simulated(t);
  await setLimit(m, '1GiB');
  await launch(m, '--memory 4GiB');
  const { pid } = await member(m, 500);
  await inGroup(t, m).expectAll([{ total: 1024, used: 500, processes: { [pid]: 500 } }]);
});

test('managed memory, which NVML leaves out of a process’s figure, is in both figures', async (t) => {
  const m = simulated(t);
  await setLimit(m, '1GiB');
  const { pid, cuda } = await member(m, 400);
  await cuda.must('cuMemAllocManaged', OUT, 200 * MiB, ATTACH_GLOBAL);
  await inGroup(t, m).expectAll([{ total: 1024, used: 600, processes: { [pid]: 600 } }]);
});

test('after the limit drops below use they show a full card, with no process past its total', async (t) => {
  const m = simulated(t);
  await setLimit(m, '4GiB');
  const { pid, cuda, block } = await member(m, 3072);
  const viewers = inGroup(t, m);
  await viewers.expectAll([{ total: 4096, used: 3072, processes: { [pid]: 3072 } }]);
  await setLimit(m, '1GiB');
  await viewers.expectAll([{ total: 1024, used: 1024, processes: { [pid]: 1024 } }]);
  await cuda.free(block);
  await viewers.expectAll([{ total: 1024, used: 300, processes: { [pid]: 300 } }]);
});

test('a denied card is one full page, also for a process that was on it before', async (t) => {
  const m = simulated(t);
  await neighbour(m);
  const { pid, agent } = await member(m, 500);
  await setLimit(m, 'deny');
  const viewers = inGroup(t, m);
  await viewers.expectAll([{ total: 2, used: 2, processes: { [pid]: 2 } }]);
  await agent.kill();
  await viewers.expectAll([{ total: 2, used: 2, processes: {} }]);
});

test('each of several cards shows its own limit and processes', async (t) => {
  const m = simulated(t, { cards: [...TWO_CARDS.cards, { bytes: 8 * GiB }] });
  await neighbour(m);
  for (const limit of ['1GiB', '25% --device 1', 'deny --device 2']) await setLimit(m, limit);
  const [first, second] = [await member(m, 500), await member(m, 2048, { CUDA_VISIBLE_DEVICES: '1' })];
  await inGroup(t, m).expectAll([
    { total: 1024, used: 500, processes: { [first.pid]: 500 } },
    { total: 4096, used: 2048, processes: { [second.pid]: 2048 } },
    { total: 2, used: 2, processes: {} },
  ]);
});

test('a Vulkan process is shown beside a CUDA one', async (t) => {
  const rig = await lavapipe(t);
  const { m } = rig;
  await neighbour(m);
  await setLimit(m, '1GiB');
  const { pid } = await member(m, 500);
  const { agent, vulkan } = await startVulkan(t, rig, { LD_PRELOAD: undefined }, { wrapper: under(GROUP, []) });
  await vulkan.open();
  await granted(vulkan.alloc(200 * MiB));
  await inGroup(t, m).expectAll([{ total: 1024, used: 700, processes: { [pid]: 500, [agent.pid]: 200 } }]);
});

test('where NVML gives the host’s PIDs, they show the group alone, by the PIDs that it knows', async (t) => {
  const m = simulated(t, { nvmlPids: 'host' });
  await neighbour(m);
  await setLimit(m, '1GiB');
  const viewers = inGroup(t, m);
  const [first, second] = [await member(m, 500), await member(m, 400)];
  const cards = [{ total: 1024, used: 900, processes: { [first.pid]: 500, [second.pid]: 400 } }];
  await viewers.expectAll(cards);
  await setTimeout(1200); // two ticks, by which each process has found its host PID
  await viewers.expectAll(cards);
});
