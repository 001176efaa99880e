// The derived plugin image and the pods that it serves, in real containers on a replica of a HAMi node.
import { chmodSync, cpSync, existsSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeAll, describe, expect, type TestContext, test } from 'vitest';
import { expectRoom, GiB, granted, MiB, shim, simulated } from '../support';
import { HAMI_VERSION, HamiNode, leaveCache, pluginImage, stockImage } from './support/hami';
import { canRunContainers, EMPTIED, finalStderr, Podman } from './support/podman';
import { run, scratch } from './support/tools';

const newFolder = scratch();

describe.skipIf(!canRunContainers)('a HAMi node', () => {
  let podman: Podman;

  beforeAll(async () => {
    podman = new Podman(newFolder());
    await podman.base('base');
    await stockImage(podman, [`k8s-vgpu/lib/nvidia/libvgpu.so.${HAMI_VERSION}`]);
    await pluginImage(podman, 'plugin', 'stock');
    await podman.derive('newer', 'hami', 'stock', async (context) => {
      cpSync(shim, join(context, 'vgpu/libvgpu.so'));
      writeFileSync(join(context, 'vgpu/libvgpu.so'), 'another build', { flag: 'a' });
    });
  });
  afterEach(() => podman.removeContainers());

  async function cluster(t: TestContext, { cards = 1, hookPath = '/usr/local' } = {}) {
    const m = simulated(t, { cards: Array(cards).fill({ bytes: 24 * GiB }) });
    const node = new HamiNode(m, podman, hookPath);
    await node.startPlugin('plugin');
    return { m, node };
  }

  test.for<Record<string, string>>([
    {},
    { CUDA_DEVICE_SM_LIMIT: '30', GPU_CORE_UTILIZATION_POLICY: 'force' },
    { CUDA_DEVICE_SM_LIMIT: '30', GPU_CORE_UTILIZATION_POLICY: 'disable' },
    { CUDA_DEVICE_SM_LIMIT: '100', GPU_CORE_UTILIZATION_POLICY: 'default' },
    { CUDA_OVERSUBSCRIBE: 'true', CUDA_TASK_PRIORITY: '0' },
    { CUDA_DISABLE_CONTROL: 'false' },
    { CUDA_DISABLE_CONTROL: 'perhaps' },
  ])('a pod is held to its gpumem, and prints only the refusal, with %j', async (env, t) => {
    const { m, node } = await cluster(t);
    const job = await node.allocate('job', [2048], env).start();
    expect((await job.nvml.memory()).total).toBe(2 * GiB);
    await expectRoom(job.cuda, 2 * GiB - m.context);
    expect(await m.peak()).toBe(2 * GiB);
    expect(await finalStderr(job)).toMatch(/^.*refused.*\n$/);
  });

  test.for([
    ['a gpumem of 0', 0, {}],
    ['CUDA_DISABLE_CONTROL', 2048, { CUDA_DISABLE_CONTROL: 't' }],
    ['that and LD_PRELOAD', 2048, { CUDA_DISABLE_CONTROL: 't', LD_PRELOAD: '/usr/local/vgpu/libvgpu.so' }],
  ] as const)('a pod with %s has the whole card', async ([, gpumem, env], t) => {
    const { m, node } = await cluster(t);
    const { cuda } = await node.allocate('job', [gpumem], env).start();
    await granted(cuda.alloc(24 * GiB - m.context));
  });

  test('a pod’s priority counts unless the plugin was last started with the variable that turns it off', async (t) => {
    const { node } = await cluster(t);
    const isHigh = async (name: string) => {
      const job = await node.allocate(name, [2048], { CUDA_TASK_PRIORITY: '0', LIBCUDA_LOG_LEVEL: '3' }).start();
      return (await finalStderr(job)).includes('priority is now high');
    };
    await node.startPlugin('plugin', { VGPU_IGNORE_TASK_PRIORITY: 'true' });
    expect(await isHigh('ignored')).toBe(false);
    await node.startPlugin('plugin');
    expect(await isHigh('counted')).toBe(true);
  });

  test('LIBCUDA_LOG_LEVEL 0 hides a refusal, and 4 says more than the default', async (t) => {
    const { m, node } = await cluster(t);
    const logs: string[] = [];
    for (const LIBCUDA_LOG_LEVEL of ['0', '', '4']) {
      const job = await node.allocate(`job${logs.length}`, [1024], { LIBCUDA_LOG_LEVEL }).start();
      await expectRoom(job.cuda, GiB - m.context);
      logs.push(await finalStderr(job));
    }
    const [none, usual, most] = logs.map((log) => log.split('\n').length - 1);
    expect([none, usual]).toEqual([0, 1]);
    expect(most).toBeGreaterThan(1);
  });

  test('each card has its own limit, under another gpuHookPath too', async (t) => {
    const { m, node } = await cluster(t, { cards: 2, hookPath: '/opt/hami' });
    const { cuda } = await node.allocate('job', [1024, 3072]).start();
    await expectRoom(cuda, GiB - m.context);
    await cuda.start(1);
    await expectRoom(cuda, 3 * GiB - m.context);
  });

  test('pods have a quota each, which a login as another user shares', async (t) => {
    const { m, node } = await cluster(t);
    const confined = ['--user=1234', '--umask=077', '--read-only', '--read-only-tmpfs=false', '--cap-drop=all'];
    for (const name of ['one', 'two']) {
      const { cuda } = await node.allocate(name, [2048], {}, confined).start();
      await granted(cuda.alloc(GiB));
    }
    const login = await podman.enter(m, 'one', ['--user=4321'], EMPTIED);
    await expectRoom(login.cuda, GiB - 2 * m.context);
  });

  test("a restarted container has its whole quota, and leaves nothing that HAMi's monitor would map", async (t) => {
    const { m, node } = await cluster(t);
    const pod = node.allocate('job', [2048]);
    await granted((await pod.start()).cuda.alloc(GiB));
    await podman.removeContainers();
    await expectRoom((await pod.start()).cuda, 2 * GiB - m.context);

    expect(readdirSync(pod.folder).filter((name) => /\.cache$|libvgpu\.so/.test(name))).toEqual(['libvgpu.so']);
    // The first container's notice is dead, and has been removed.
    expect(readdirSync(join(node.root, 'tmp/vgpulock'))).toEqual([expect.stringMatching(/^\w{16}\.notice$/)]);
  });

  test("a container that restarts onto the shim ends its series in HAMi's monitor, before it uses a card", async (t) => {
    const { node } = await cluster(t);
    const pod = node.allocate('job', [2048], {}, ['--rm', '--user=1234', '--ulimit=fsize=0:0']);
    const start = () => run([...podman.run(...pod.options), 'base', 'sh', '-c', ':']);
    const cardsExported = leaveCache(t, pod.cache);
    await start();
    expect([cardsExported(), existsSync(pod.cache)]).toEqual([0, false]);

    const other = 'not a cache'.repeat(1000);
    writeFileSync(pod.cache, other);
    chmodSync(pod.cache, 0o666);
    await start();
    expect(readFileSync(pod.cache, 'utf8')).toBe(other);
  });

  test('a cache that HAMi-core may still be using is left alone', async (t) => {
    const m = simulated(t);
    const cache = join(m.home, 'shared.cache');
    const cardsExported = leaveCache(t, cache);
    await m.start({ CUDA_DEVICE_MEMORY_SHARED_CACHE: cache });
    expect([cardsExported(), existsSync(cache)]).toEqual([1, true]);
  });

  test('the switch from the stock plugin spares running pods, and limits new ones', async (t) => {
    const m = simulated(t);
    const node = new HamiNode(m, podman);
    await node.startPlugin('stock');
    const before = await node.allocate('before', [1024]).start();
    await node.startPlugin('plugin');

    await expectRoom((await node.allocate('after', [1024]).start()).cuda, GiB - m.context);
    await granted(before.cuda.alloc(2 * GiB));
    await granted((await podman.enter(m, 'before')).cuda.alloc(2 * GiB));
    expect(await before.agent.stop()).toMatchObject({ code: 0 });
  });

  test('a restart of the plugin changes nothing, and an upgrade spares a running pod', async (t) => {
    const { m, node } = await cluster(t);
    const { agent, cuda } = await node.allocate('job', [2048]).start();
    await granted(cuda.alloc(512 * MiB));
    const { ino, size } = statSync(node.library);

    expect(await node.startPlugin('plugin')).toBe('');
    expect(statSync(node.library).ino).toBe(ino);
    await node.startPlugin('newer');
    expect(statSync(node.library).size).toBeGreaterThan(size);
    expect(readdirSync(node.folder)).toEqual(['containers', 'ld.so.preload', 'libvgpu.so', 'libvgpu.so.v2.10.0']);
    expect(readFileSync(join(node.folder, 'ld.so.preload'), 'utf8')).toBe('/usr/local/vgpu/libvgpu.so\n');

    await expectRoom(cuda, 1536 * MiB - m.context);
    await expectRoom((await podman.enter(m, 'job')).cuda, 1536 * MiB - 2 * m.context);
    await expectRoom((await node.allocate('next', [1024]).start()).cuda, GiB - m.context);
    expect(await agent.stop()).toMatchObject({ code: 0 });
  });

  test('rolling back kills a running pod, unless the library is unlinked first', async (t) => {
    const { m, node } = await cluster(t);
    const undrained = await node.allocate('undrained', [1024]).start();
    await node.startPlugin('stock');
    await expect(undrained.cuda.alloc(MiB)).rejects.toThrow();

    await node.startPlugin('plugin');
    const spared = await node.allocate('spared', [1024]).start();
    await run(['sh', '-c', 'rm libvgpu.so*'], { cwd: node.folder });
    await node.startPlugin('stock');
    await expectRoom(spared.cuda, GiB - m.context);
  });
});
