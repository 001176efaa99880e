// Real containers, seen and resized from their host. The driver is the simulator, and its figures are the judge.
import { existsSync, renameSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeAll, describe, expect, test } from 'vitest';
import { packageRoot } from '../../lib/core/paths';
import { json, vgpu } from '../cli/helpers';
import { eventually, expectRoom, GiB, granted, type Machine, simulated } from '../support';
import { canRunContainers, Podman, volume } from './support/podman';
import { run, scratch, sharedFolder } from './support/tools';

const newFolder = scratch();

/** Other tests' containers run meanwhile, in stores of their own. */
const named = (m: Machine, name: string) => `${name}-${m.home.slice(-6)}`;

const sharing = (m: Machine) => [
  volume(sharedFolder(join(m.home, 'vgpu-machine'), 0o1777), '/run/vgpu-machine'),
  '--env=VGPU_MACHINE_DIR=/run/vgpu-machine',
];

describe.skipIf(!canRunContainers)('containers, from their host', () => {
  let podman: Podman;

  beforeAll(async () => {
    podman = new Podman(newFolder());
    await podman.base('base', { steps: 'USER 1234' });
    await podman.derive('quota', 'isaac-sim', 'base', (context) =>
      run([join(packageRoot, 'bin/vgpu-ctl'), 'install', join(context, 'vgpu'), '--memory', '2GiB']),
    );
  });
  afterEach(() => podman.removeContainers());

  test("status --all names each, with or without the machine's folder or the shim", async (t) => {
    const m = simulated(t);
    const [web, lone, bare] = ['web', 'lone', 'bare'].map((name) => named(m, name));
    await granted((await podman.start(m, 'quota', [`--name=${web}`, ...sharing(m)])).cuda.alloc(GiB));
    await podman.start(m, 'quota', [`--name=${lone}`]);
    await podman.start(m, 'base', [`--name=${bare}`]);

    await eventually(async () => (await json(m, 'status --all')).apart).toEqual([expect.stringContaining(lone!)]);
    const { groups, outside, otherGroups } = await json(m, 'status --all');
    expect(groups.filter(({ parent }) => parent === null)).toEqual(
      expect.arrayContaining(
        [
          [web, GiB + m.context],
          [lone, m.context],
        ].map(([name, usedBytes]) =>
          expect.objectContaining({
            name: `container:${name}/all-users`,
            cards: [expect.objectContaining({ usedBytes, memoryLimitBytes: 2 * GiB })],
          }),
        ),
      ),
    );
    expect(groups.filter(({ parent }) => parent === null)).toHaveLength(2);
    expect(otherGroups).toEqual([]);
    expect(outside).toMatchObject([{ usedBytes: m.context, container: { name: bare }, command: '/bin/agent' }]);
  });

  test.for(['their own /dev/shm', 'one /dev/shm'])('--container resizes one of two with %s', async (shm, t) => {
    const m = simulated(t);
    const options = shm.startsWith('one') ? [volume(sharedFolder(join(m.home, 'shm'), 0o1777), '/dev/shm')] : [];
    const name = named(m, 'job');
    const job = await podman.start(m, 'quota', [`--name=${name}`, ...options]);
    const other = await podman.start(m, 'quota', options);

    expect(await m.cli('set-limit', '5GiB', '--container', name)).toContain('Reached 1 running process');
    await expectRoom(job.cuda, 5 * GiB - m.context);
    await expectRoom(other.cuda, 2 * GiB - m.context);
    await expectRoom((await podman.enter(m, name, ['--user=4321'])).cuda, 5 * GiB - 2 * m.context);

    const id = (await podman.call('inspect', '--format={{.Id}}', name)).slice(0, 12);
    const { groups } = await json(m, `status --container ${id}`);
    expect(groups[0]).toMatchObject({ container: { name }, cards: [{ memorySource: 'set-limit' }] });
    expect(groups[0].processes).toHaveLength(2);
    await m.cli('unset-limit', '--container', name);
    await expectRoom(job.cuda, 2 * GiB - 2 * m.context);
  });

  test('one is refused until it has used its GPU, and can be resized between its jobs', async (t) => {
    const m = simulated(t);
    const name = named(m, 'idle');
    await podman.spawn(m, 'quota', [`--name=${name}`]).agent.call('getpid');
    const { code, stderr } = await vgpu(m, `set-limit 3GiB --container ${name}`);
    expect([code, stderr]).toEqual([1, expect.stringContaining('has not used its GPU yet')]);
    await (await podman.enter(m, name)).agent.stop();
    await m.cli('set-limit', '3GiB', '--container', name);
    await expectRoom((await podman.enter(m, name)).cuda, 3 * GiB - m.context);
  });

  test("a link among a container's folders does not lead set-limit to the host's files", async (t) => {
    const m = simulated(t);
    const name = named(m, 'linked');
    const shared = sharedFolder(join(m.home, 'shared'));
    sharedFolder(join(shared, 'team'));
    const options = [`--name=${name}`, volume(shared, '/run/vgpu'), '--env=VGPU_LEDGER=/run/vgpu/team/job.ledger'];
    await podman.spawn(m, 'quota', options).agent.call('getpid');
    await (await podman.enter(m, name)).agent.stop();
    renameSync(join(shared, 'team'), join(m.home, 'of-the-host'));
    symlinkSync(join(m.home, 'of-the-host'), join(shared, 'team'));
    expect(existsSync(join(m.home, 'of-the-host', 'job.ledger'))).toBe(true);
    const { code, stderr } = await vgpu(m, `set-limit 3GiB --container ${name}`);
    expect([code, stderr]).toEqual([1, expect.stringContaining('symbolic link')]);
  });
});
