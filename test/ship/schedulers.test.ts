// HAMi-core's other users, in real containers: what each one's start-up command runs, and what it gives a container.
import { randomUUID } from 'node:crypto';
import {
  cpSync,
  existsSync,
  mkdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { afterEach, beforeAll, describe, expect, type TestContext, test } from 'vitest';
import { parse } from 'yaml';
import { packageRoot } from '../../lib/core/paths';
import { containerKey, mountedContainers } from '../../lib/quota/groups/pods';
import { run as command, serve } from '../health/service';
import { expectRoom, GiB, granted, type Machine, simulated } from '../support';
import { leaveCache, pluginImage, stockImage } from './support/hami';
import { canRunContainers, Podman, variables, volume } from './support/podman';
import { has, run, scratch, sharedFolder } from './support/tools';

const newFolder = scratch();
const HOOK = '/usr/local/vgpu';
const LIBRARY = `${HOOK}/libvgpu.so`;

describe.skipIf(!canRunContainers || !has('busybox'))("HAMi-core's other users", () => {
  let podman: Podman;

  beforeAll(async () => {
    podman = new Podman(newFolder());
    await podman.base('base');
    // Volcano's and KAI's layouts in one.
    await stockImage(podman, ['k8s-vgpu/lib/nvidia/libvgpu.so', 'artifacts/libvgpu.so']);
    // The DRA driver's has only bash and BusyBox's tools.
    await podman.base('distroless', {
      add: async (root) => {
        rmSync(join(root, 'bin'), { recursive: true });
        const libraries = (await run(['ldd', '/bin/bash', '/bin/busybox'])).match(/\/\S+(?= \(0x)/g)!;
        for (const file of ['/bin/bash', '/bin/busybox', ...libraries]) cpSync(realpathSync(file), join(root, file));
        for (const tool of ['mkdir', 'chmod', 'mktemp', 'cmp', 'cp', 'sync', 'mv', 'rm'])
          symlinkSync('busybox', join(root, 'bin', tool));
      },
    });
    for (const base of ['stock', 'distroless']) await pluginImage(podman, `${base}-derived`, base);
  });
  afterEach(() => podman.removeContainers());

  function newNode(t: TestContext) {
    const m = simulated(t);
    const host = (path: string) => join(m.home, 'node', path);
    const folders = [HOOK, '/tmp'].map((path) => volume(sharedFolder(host(path), 0o755), path));
    const uid = randomUUID();
    mkdirSync(host(`/var/log/pods/team_job_${uid}`), { recursive: true });
    return {
      m,
      host,
      uid,
      startPlugin: (hook: string[], base = 'stock') => run([...podman.run(...folders), `${base}-derived`, ...hook]),
      /** Every one of them gives a container these. */
      common: () => [
        '--user=1234',
        volume(host(`${HOOK}/ld.so.preload`), '/etc/ld.so.preload', 'ro'),
        volume(host('/tmp/vgpulock'), '/tmp/vgpulock'),
      ],
      seenFrom: (folder: string) => ({ VGPU_HAMI_DIR: host(folder), VGPU_POD_LOGS_DIR: host('/var/log/pods') }),
    };
  }

  /** The container `job` has 2 GiB between two users, is in the metrics, and can be resized from the node. */
  async function expectManaged(t: TestContext, m: Machine, options: string[], env: NodeJS.ProcessEnv, pod: string) {
    const { cuda } = await podman.start(m, 'base', ['--name=job', ...options]);
    await granted(cuda.alloc(GiB));
    const other = await podman.enter(m, 'job', ['--user=4321']);
    await expectRoom(other.cuda, GiB - 2 * m.context);
    const used = new RegExp(`^hami_vgpu_memory_used_bytes{.*pod="${pod}".*} ${await m.used()}$`, 'm');
    expect(await (await serve(t, m, [], env)).scrape()).toMatch(used);
    // What an exporter with no capability goes by, for the container's utilisation.
    const pid = Number(await podman.call('inspect', '--format={{.State.Pid}}', 'job'));
    const { groups } = JSON.parse((await command(t, m, ['status', '--json', '--pod', pod], env)).stdout);
    expect([...mountedContainers(pid)]).toEqual([containerKey(groups[0].pod)]);
    expect(await command(t, m, ['set-limit', '4GiB', '--pod', pod], env)).toMatchObject({ status: 0 });
    await expectRoom(cuda, 3 * GiB - 2 * m.context);
  }

  test("Volcano's plugin keeps HAMi-core until it is patched, and then gives pods the shim", async (t) => {
    const { m, host, uid, startPlugin, common, seenFrom } = newNode(t);
    const folder = sharedFolder(host(`${HOOK}/vgpu/containers/${uid}_main`));
    sharedFolder(host('/tmp/vgpulock'));
    const options = [
      ...common(),
      volume(host(LIBRARY), LIBRARY, 'ro'),
      volume(folder, '/tmp/vgpu'),
      ...variables({ CUDA_DEVICE_MEMORY_LIMIT_0: '2048m', CUDA_DEVICE_MEMORY_SHARED_CACHE: '/tmp/vgpu/a.cache' }),
    ];
    await startPlugin(['/bin/sh', '-c', `cp -f /k8s-vgpu/lib/nvidia/* ${HOOK}/`]);
    const before = await podman.start(m, 'base', options);

    const patch = parse(readFileSync(join(packageRoot, 'deploy/hami/volcano-patch.yaml'), 'utf8'));
    await startPlugin(patch.spec.template.spec.containers[0].lifecycle.postStart.exec.command);
    await granted(before.cuda.alloc(3 * GiB));
    expect(await before.agent.stop()).toMatchObject({ code: 0 });

    const cardsExported = leaveCache(t, join(folder, 'a.cache'));
    await expectManaged(t, m, options, seenFrom(`${HOOK}/vgpu/containers`), 'job');
    expect(cardsExported()).toBe(0);
  });

  test("HAMi's DRA driver gives a claim the shim, and the node knows it by the claim's UID", async (t) => {
    const { m, host, startPlugin, common, seenFrom } = newNode(t);
    await startPlugin(['/bin/bash', '-c', `/usr/bin/vgpu-init.sh ${HOOK}`], 'distroless');
    expect(statSync(host('/tmp/vgpulock')).mode & 0o777).toBe(0o777);
    const claim = randomUUID();
    const folder = `${HOOK}/claims/${claim}`;
    const options = [
      ...common(),
      volume(host(LIBRARY), LIBRARY, 'ro'),
      volume(sharedFolder(host(folder)), folder),
      ...variables({
        CUDA_DEVICE_MEMORY_LIMIT_0: '2048m',
        CUDA_DEVICE_SM_LIMIT_0: 60,
        CUDA_DEVICE_MEMORY_SHARED_CACHE: `${folder}/a.cache`,
      }),
    ];
    await expectManaged(t, m, options, seenFrom(dirname(folder)), claim);
  });

  async function kai(t: TestContext, containersMode: number) {
    const node = newNode(t);
    await node.startPlugin(['sh', '-c', `cp -f /artifacts/* ${HOOK} && chmod 644 ${LIBRARY}`]);
    sharedFolder(node.host(`${HOOK}/containers`), containersMode);
    sharedFolder(node.host('/tmp/vgpulock'));
    const env = { CUDA_DEVICE_MEMORY_LIMIT: '2048m', CONTAINER_VGPU_MOUNT: HOOK, POD_UID: node.uid };
    const options = (CONTAINER_NAME: string) => [
      ...node.common(),
      volume(node.host(HOOK), HOOK),
      ...variables({ ...env, CONTAINER_NAME }),
    ];
    return { ...node, options };
  }

  test("KAI's isolator gives each container the shim, and a quota of its own", async (t) => {
    const { m, host, uid, options, seenFrom } = await kai(t, 0o1777);
    const log = join(sharedFolder(host(`/var/lib/kubelet/pods/${uid}/containers/main`)), '5f3c9a1e');
    writeFileSync(log, '');
    await expectManaged(
      t,
      m,
      [...options('main'), volume(log, '/dev/termination-log')],
      seenFrom(`${HOOK}/containers`),
      'job',
    );
    await expectRoom((await podman.start(m, 'base', options('side'))).cuda, 2 * GiB - m.context);
  });

  test.for([
    ['the folder of containers is closed', 0o755, 'main'],
    ['its name is a path', 0o1777, 'main/../../escaped'],
  ] as const)("under KAI a container's limit holds where %s", async ([, mode, name], t) => {
    const { m, host, uid, options } = await kai(t, mode);
    await expectRoom((await podman.start(m, 'base', options(name))).cuda, 2 * GiB - m.context);
    expect(existsSync(host(`${HOOK}/containers/${uid}_main`))).toBe(false);
  });
});
