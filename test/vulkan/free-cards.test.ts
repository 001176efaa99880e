// A compute share on one card of two, in a process that uses Vulkan.
import { expect, test } from 'vitest';
import { Cuda } from '../../lib/harness/agent';
import { cap, count, enterUnseen, launcher } from '../compute/cards';
import { eventually } from '../support';
import { workstation } from './support';
import { driverOf, startWork, Work } from './work';

test('Vulkan submissions are untouched on the free card, and paced from the first on the capped one', async (t) => {
  const rig = workstation(t);
  await cap(rig.m, 50, 1);
  const program = await startWork(t, rig, {});
  const { trace } = await driverOf(program);
  const submitted = (work: Work) => work.repeat(1, 'c100 | w0 c100').then(trace);
  const UNTOUCHED = 'c100 | w0 c100 f';
  expect(await submitted(program.work)).toBe(UNTOUCHED);
  const other = await Work.open(program.agent, { id: 1 });
  expect(await submitted(other)).toContain('mark');
  expect(await submitted(program.work)).toBe(UNTOUCHED);

  await cap(rig.m, 50, 0);
  await cap(rig.m, 'none', 1);
  await eventually(() => submitted(program.work)).toContain('mark');
  await eventually(() => submitted(other)).toBe(UNTOUCHED);
});

test.for(['seen', 'unseen'])(
  'a forked child is paced from its first launch, in a context that is %s',
  async (way, t) => {
    const rig = workstation(t);
    const { agent } = await startWork(t, rig, {}, { forks: 1 }); // by Vulkan, since a child can't use its parent's CUDA
    await cap(rig.m, 50, 1);
    const records = count(rig.m, 'cuEventRecord');
    const cuda = new Cuda((await agent.fork()).caller);
    await (way === 'seen' ? cuda.start(1) : enterUnseen(cuda, 1, 'primary'));
    await (await launcher(cuda))();
    expect(records()).toBe(2);
  },
);
