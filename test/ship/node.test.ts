// deploy/kubernetes's containers, run from their manifests in the image that deploy/cli makes of the released package.
import { afterEach, beforeAll, describe, expect, test, vi } from 'vitest';
import { expectRoom, GiB, granted, simulated } from '../support';
import { HamiNode, keepBusy } from './support/hami';
import { containerOptions, readManifest } from './support/kubernetes';
import { canRunContainers, driver, EMPTIED, Podman } from './support/podman';
import { canPack, installRelease } from './support/release';
import { run, SLOW, scratch } from './support/tools';

const newFolder = scratch();

describe.skipIf(!canRunContainers || !canPack)('the vgpu-ctl image', () => {
  let podman: Podman;

  beforeAll(async () => {
    podman = new Podman(newFolder());
    await podman.base('base');
    await podman.base('node', { node: true });
    await podman.derive('cli', 'cli', 'node', installRelease);
    await podman.derive('plugin', 'hami', 'base', (context) =>
      run([...podman.run(`--volume=${context}:/out`), 'cli', 'install', '/out/vgpu']),
    );
  }, SLOW);
  afterEach(() => podman.removeContainers());

  test('as an init container, limits an unchanged image', async (t) => {
    const m = simulated(t);
    const { spec } = readManifest('init-container.yaml');
    const [init] = spec.initContainers;
    await run([...podman.run(...containerOptions(spec, init, m.home)), 'cli', ...init.command]);
    const { cuda } = await podman.start(m, 'base', containerOptions(spec, spec.containers[0], m.home), EMPTIED);
    await expectRoom(cuda, 8 * GiB - m.context);
  });

  test('as the DaemonSet, reports a running pod and resizes it', async (t) => {
    const m = simulated(t);
    const node = new HamiNode(m, podman);
    await node.startPlugin('plugin');
    const trainer = await node.allocate('trainer', [2048], {}, ['--user=1234', '--umask=077']).start();
    const other = await node.allocate('other', [1024], {}, ['--user=1234']).start();
    await granted(trainer.cuda.alloc(GiB));

    const { spec } = readManifest('serve.yaml').spec.template;
    const [server] = spec.containers;
    const options = [...containerOptions(spec, server, node.root), ...driver(m)];
    await run([...podman.run('--detach', '--name=serve', ...options), 'cli', ...server.command]);
    const cli = (...args: string[]) => podman.call('exec', 'serve', 'vgpu-ctl', ...args);
    const get = (path: string) => {
      const url = `http://127.0.0.1:${server.ports[0].containerPort}${path}`;
      const script = `fetch('${url}').then(async (r) => r.ok ? console.log(await r.text()) : process.exit(1))`;
      return podman.call('exec', 'serve', 'node', '-e', script);
    };

    for (const probe of [server.livenessProbe, server.readinessProbe]) {
      await vi.waitFor(() => get(probe.httpGet.path), { timeout: 60_000, interval: 200 });
    }
    const used = new RegExp(`^hami_vgpu_memory_used_bytes{.*pod="trainer".*} ${GiB + m.context}$`, 'm');
    expect(await get('/metrics')).toMatch(used);
    // Neither pod is paced, both are PID 1 of one user, and the exporter may inspect neither.
    await keepBusy(trainer);
    await vi.waitFor(
      async () => {
        const metrics = await get('/metrics');
        expect(metrics).toMatch(/^hami_container_device_utilization_ratio{.*pod="trainer".*} [1-9]/m);
        expect(metrics).toMatch(/^hami_container_device_utilization_ratio{.*pod="other".*} 0$/m);
        expect(metrics).not.toContain('vgpu_outside_');
      },
      { timeout: 90_000, interval: 2000 },
    );
    const { groups } = JSON.parse(await cli('status', '--pod', 'team/trainer', '--json'));
    expect(groups).toMatchObject([{ cards: [{ memoryLimitBytes: 2 * GiB, usedBytes: GiB + m.context }] }]);
    const top = await cli('top', '--pod', 'trainer');
    expect(top).toContain('trainer');
    expect(top).not.toContain('team/other');

    await cli('set-limit', '4GiB', '--pod', 'team/trainer');
    await expectRoom(trainer.cuda, 3 * GiB - m.context);
    const joiner = await podman.enter(m, 'trainer'); // its environment still says 2048m
    await expectRoom(joiner.cuda, 3 * GiB - 2 * m.context);
    await expectRoom(other.cuda, GiB - m.context);

    await cli('set-limit', '1GiB', '--pod', 'team/trainer');
    await expectRoom(trainer.cuda, 0);
    await cli('unset-limit', '--pod', 'team/trainer');
    await expectRoom(trainer.cuda, GiB - 2 * m.context);
    await cli('health', '--once');
  });
});
