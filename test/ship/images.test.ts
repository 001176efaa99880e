// An image made as docs/images.md says, in real containers. The driver is the simulator, and its figures are the judge.
import { join } from 'node:path';
import { afterEach, beforeAll, describe, expect, test } from 'vitest';
import { packageRoot } from '../../lib/core/paths';
import { eventually, expectRoom, GiB, granted, simulated } from '../support';
import { canRunContainers, EMPTIED, finalStderr, Podman, variables, volume } from './support/podman';
import { run, scratch, sharedFolder } from './support/tools';

const newFolder = scratch();
const LIMIT = 2 * GiB;

describe.skipIf(!canRunContainers)('an image with a limit of 2 GiB', () => {
  let podman: Podman;

  beforeAll(async () => {
    podman = new Podman(newFolder());
    await podman.base('base', { steps: 'USER 1234' }); // as in Isaac Sim's image
    await podman.derive('quota', 'isaac-sim', 'base', (context) => {
      const install = [join(packageRoot, 'bin/vgpu-ctl'), 'install', join(context, 'vgpu'), '--memory', '2GiB'];
      return run(['sh', '-c', 'umask 077; exec "$@"', 'sh', ...install]);
    });
  });
  afterEach(() => podman.removeContainers());

  test('the base alone has none', async (t) => {
    const { cuda } = await podman.start(simulated(t), 'base');
    await granted(cuda.alloc(2 * LIMIT));
  });

  test.for([
    ['for the non-root user of the base', [], []],
    ['for root', ['--user=0'], []],
    ['on a read-only root, with no capabilities', ['--read-only', '--read-only-tmpfs=false', '--cap-drop=all'], []],
    ['with a /dev/shm of 2 MiB', ['--shm-size=2m'], []],
    ['in an emptied environment', [], EMPTIED],
    ['against a larger limit in the environment', ['--env=CUDA_DEVICE_MEMORY_LIMIT=20g'], []],
    ['against a larger limit for the card', ['--env=CUDA_DEVICE_MEMORY_LIMIT_0=20g'], []],
  ] as [string, string[], string[]][])('holds %s', async ([, options, before], t) => {
    const m = simulated(t);
    const { agent, cuda } = await podman.start(m, 'quota', options, before);
    expect((await agent.call('getuid')).status).toBe(options.includes('--user=0') ? 0 : 1234);
    expect(await cuda.totalMemory()).toBe(LIMIT);
    await expectRoom(cuda, LIMIT - m.context);
    expect(await m.peak()).toBe(LIMIT);
  });

  test('gives way to a lower limit in the environment', async (t) => {
    const m = simulated(t);
    const { cuda } = await podman.start(m, 'quota', variables({ CUDA_DEVICE_MEMORY_LIMIT: '1g' }));
    await expectRoom(cuda, GiB - m.context);
  });

  test('a /dev/shm too small for the ledger stops the job with the fix, and the fix works', async (t) => {
    const m = simulated(t);
    const refused = podman.spawn(m, 'quota', ['--shm-size=4k']);
    expect(await refused.cuda.call('cuInit', 0)).not.toBe(0);
    expect(await finalStderr(refused)).toMatch(/^.*\/dev\/shm.*VGPU_LEDGER.*\n$/);
    const { cuda } = await podman.start(m, 'quota', ['--shm-size=4k', '--env=VGPU_LEDGER=/tmp/job.ledger']);
    await expectRoom(cuda, LIMIT - m.context);
  });

  test("another user's login shares the job's quota", async (t) => {
    const m = simulated(t);
    const job = await podman.start(m, 'quota', ['--name=job', '--umask=077']);
    await granted(job.cuda.alloc(GiB));
    const login = await podman.enter(m, 'job', ['--user=4321'], EMPTIED);
    await expectRoom(login.cuda, GiB - 2 * m.context);
  });

  test.for(['their own /dev/shm', 'one /dev/shm'])('two containers with %s have a quota each', async (shm, t) => {
    const m = simulated(t);
    const options = shm.startsWith('one') ? [volume(sharedFolder(join(m.home, 'shm'), 0o1777), '/dev/shm')] : [];
    const [first, second] = [await podman.start(m, 'quota', options), await podman.start(m, 'quota', options)];
    for (const { cuda } of [first, second]) {
      await granted(cuda.alloc(LIMIT - m.context));
      await expectRoom(cuda, 0);
    }
    expect(await m.used()).toBe(2 * LIMIT);
  });

  test('two containers share one through a volume, and a killed one gives its part back', async (t) => {
    const m = simulated(t);
    const shared = sharedFolder(join(m.home, 'shared'));
    const options = [volume(shared, '/run/vgpu'), '--env=VGPU_LEDGER=/run/vgpu/team.ledger'];
    const victim = await podman.start(m, 'quota', [...options, '--name=victim']);
    const survivor = await podman.start(m, 'quota', [...options, '--user=4321']);
    for (const { agent } of [victim, survivor]) expect((await agent.call('getpid')).status).toBe(1);

    await granted(victim.cuda.alloc(GiB));
    await expectRoom(survivor.cuda, GiB - 2 * m.context);
    await podman.call('kill', 'victim');
    await eventually(() => m.used()).toBe(m.context);
    await expectRoom(survivor.cuda, LIMIT - m.context);
    expect(await m.peak()).toBe(LIMIT);
  });

  test('the folder works as a volume too, with LD_PRELOAD', async (t) => {
    const m = simulated(t);
    await m.cli('install', join(m.home, 'vgpu'), '--memory', '1GiB');
    const options = [volume(join(m.home, 'vgpu'), '/opt/vgpu', 'ro'), '--env=LD_PRELOAD=/opt/vgpu/libvgpu.so'];
    const { cuda } = await podman.start(m, 'base', options);
    await expectRoom(cuda, GiB - m.context);
  });
});
