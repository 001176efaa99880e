import { closeSync, mkdirSync, openSync, writeFileSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { packageRoot } from '../../lib/core/paths';
import { findGroup, listGroups, readGroup } from '../../lib/quota/groups';
import { prepareLaunch } from '../../lib/quota/launch';
import { memoryBytes, setLimit } from '../../lib/quota/limits';
import { execute, expectLimit, stateFiles } from '../cli/helpers';
import { GiB, simulated } from '../support';

test('prepareLaunch gives a child a limit, a report, and files that go with release', async (t) => {
  const m = simulated(t);
  const env = m.bareEnv();
  const [launch, another] = [prepareLaunch({ env, memory: GiB, measure: true }), prepareLaunch({ env, memory: '2g' })];
  expect(launch.group.name).not.toBe(another.group.name);
  expect(launch.report()).toMatchObject({ sawGpu: false, refusals: 0, cards: [] });
  expect(() => another.report()).toThrow(/measure/);

  const program = await m.start(launch.env);
  await expectLimit(m, program, GiB);
  launch.release();
  expect(readGroup({ env, group: launch.group.name }).processes).toMatchObject([{ pid: program.agent.pid }]);
  await program.agent.stop();
  expect(launch.report()).toMatchObject({
    sawGpu: true,
    refusals: 1,
    cards: [{ peakBytes: GiB, memoryLimitBytes: GiB }],
  });
  launch.release();
  another.release();
  expect(stateFiles(m)).toEqual([]);
});

test('findGroup follows the environment unless an option picks a group', (t) => {
  const env = simulated(t).bareEnv({ VGPU_LEDGER: '/some/where' });
  expect(findGroup({ env })).toEqual({ name: '/some/where', kind: 'path', ledger: '/some/where' });
  expect(findGroup({ env, group: ' a ' })).toMatchObject({ name: 'a', kind: 'named' });
  expect(() => findGroup({ env, group: 'a', pod: 'b' })).toThrow(/only one/);
});

test("the package's exports work from CommonJS and from a module", async (t) => {
  const m = simulated(t);
  const use = `setLimit({ memory: '2g' }); console.log(getStatus().groups[0].cards[0].memoryLimitBytes)`;
  const index = JSON.stringify(join(packageRoot, 'dist', 'index.js'));
  for (const args of [
    ['-e', `const { setLimit, getStatus } = require(${index}); ${use}`],
    ['--input-type=module', '-e', `import { setLimit, getStatus } from ${index}; ${use}`],
  ]) {
    expect(await execute(process.execPath, args, m.bareEnv())).toMatchObject({ stdout: `${2 * GiB}\n`, stderr: '' });
  }
});

test('a listed group is the one that its name finds', async (t) => {
  const m = simulated(t);
  const env = m.bareEnv();
  const names = ['Job_1.ledger', 'any', 'default', 'x'.repeat(64)];
  for (const name of names) await m.start({ VGPU_GROUP: name });
  mkdirSync(join(m.home, 'config'), { recursive: true });
  writeFileSync(join(m.home, 'config', 'saved-only.conf'), 'CUDA_DEVICE_MEMORY_LIMIT=1g\n');
  const listed = listGroups({ env }).groups.map(({ name, kind, ledger }) => ({ name, kind, ledger }));
  expect(listed).toHaveLength(names.length + 1);
  for (const group of [...names, 'saved-only']) expect(listed).toContainEqual(findGroup({ env, group }));
});

test('whatever bytes a ledger holds, listing it gives a result', async (t) => {
  const m = simulated(t);
  const { agent, cuda } = await m.start({ CUDA_DEVICE_MEMORY_LIMIT: '1g', VGPU_GROUP: 'g' });
  await cuda.alloc(2 * GiB);
  agent.child.process.kill('SIGSTOP'); // its slot stays live, and it reads none of what is written here
  const file = openSync(m.ledgers()[0]!, 'r+');
  t.onTestFinished(() => closeSync(file));
  fc.assert(
    fc.property(
      fc.integer({ min: 16, max: 12_000 }),
      fc.uint8Array({ minLength: 1, maxLength: 64 }),
      (offset, bytes) => {
        writeSync(file, bytes, 0, bytes.length, offset);
        const { groups, unreadable } = listGroups({ env: m.bareEnv() });
        expect(groups.length + unreadable.length).toBe(1);
      },
    ),
    { numRuns: 500 },
  );
});

test('a computed size need not be whole, and a computed list of no devices does not mean all', (t) => {
  const m = simulated(t);
  expect(memoryBytes(0.8 * GiB)).toBe(858_993_459);
  expect(() => setLimit({ env: m.bareEnv(), memory: 'deny', device: [] })).toThrow(/list of devices is empty/);
  expect(stateFiles(m)).toEqual([]);
});

test('importing the package loads neither zod nor prom-client', async () => {
  const script = 'require(process.argv[1]); Object.keys(require.cache).join()';
  const { stdout } = await execute(process.execPath, ['-p', script, packageRoot], process.env);
  expect(stdout).toContain('replication');
  expect(stdout).not.toMatch(/node_modules\/(zod|prom-client)/);
});
