// A replica of a HAMi node: what its chart runs when the device plugin starts, and what the plugin's Allocate call
// (v2.5 to v2.10) gives a container.
import { randomUUID } from 'node:crypto';
import { closeSync, existsSync, fchmodSync, mkdirSync, openSync, readSync, writeFileSync, writeSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { TestContext } from 'vitest';
import { packageRoot } from '../../../lib/core/paths';
import { OUT } from '../../../lib/harness/agent';
import { type Machine, type Program, words } from '../../support';
import { type Podman, variables, volume } from './podman';
import { run, sharedFolder } from './tools';

export const HAMI_VERSION = 'v2.10.0';

/**
 * Builds the image `stock`, with HAMi-core at each of these paths. That library limits nothing here, and the image's
 * script copies it in place, as HAMi's does.
 */
export function stockImage(podman: Podman, libraries: string[]): Promise<void> {
  return podman.base('stock', {
    add: async (root) => {
      for (const library of libraries.map((path) => join(root, path))) {
        mkdirSync(dirname(library), { recursive: true });
        await run(['cc', '-shared', '-xc', '-', '-o', library], { input: 'int stock;' });
        writeFileSync(join(dirname(library), 'ld.so.preload'), '/usr/local/vgpu/libvgpu.so');
      }
      mkdirSync(join(root, 'k8s-vgpu/bin'));
      writeFileSync(join(root, 'k8s-vgpu/bin/vgpu-init.sh'), 'cp /k8s-vgpu/lib/nvidia/* "$1"', { mode: 0o755 });
    },
  });
}

/** Builds deploy/hami's image on a base, with this checkout's shim. */
export function pluginImage(podman: Podman, tag: string, base: string): Promise<void> {
  return podman.derive(tag, 'hami', base, (context) =>
    run([join(packageRoot, 'bin/vgpu-ctl'), 'install', join(context, 'vgpu')]),
  );
}

export interface Pod {
  /** The container's folder on the host. */
  folder: string;
  /** Where HAMi-core would keep its cache, on the host. */
  cache: string;
  /** What `podman run` is given for it. */
  options: string[];
  /** Also after a restart of the container, which gets the same mounts and variables again. */
  start(): Promise<Program>;
}

export class HamiNode {
  readonly root: string;
  /** `<global.gpuHookPath>/vgpu`, in pods and on the node. */
  readonly hook: string;
  readonly folder: string;
  private readonly m: Machine;
  private readonly podman: Podman;

  constructor(m: Machine, podman: Podman, hookPath = '/usr/local') {
    this.m = m;
    this.podman = podman;
    this.root = join(m.home, 'node');
    this.hook = `${hookPath}/vgpu`;
    this.folder = join(this.root, this.hook);
    mkdirSync(this.folder, { recursive: true });
  }

  /** The chart's postStart hook. */
  startPlugin(image: string, env: Record<string, string> = {}): Promise<string> {
    const hook = ['/bin/sh', '-c', `/k8s-vgpu/bin/vgpu-init.sh ${this.hook}/`];
    return run([
      ...this.podman.run(
        volume(this.folder, this.hook),
        volume(sharedFolder(join(this.root, 'tmp')), '/tmp'),
        ...variables(env),
      ),
      image,
      ...hook,
    ]);
  }

  /** The library that a pod would be given now. */
  get library(): string {
    const versioned = join(this.folder, `libvgpu.so.${HAMI_VERSION}`);
    return existsSync(versioned) ? versioned : join(this.folder, 'libvgpu.so');
  }

  /** `nvidia.com/gpumem` is in MiB, here one figure for each card. */
  allocate(name: string, gpumem: number[], env: Record<string, string> = {}, options: string[] = []): Pod {
    const uid = randomUUID();
    const folder = sharedFolder(join(this.folder, 'containers', `${uid}_main`));
    mkdirSync(join(this.root, 'var/log/pods', `team_${name}_${uid}`, 'main'), { recursive: true });
    const cache = `${randomUUID()}.cache`;
    const unlimited = /^(1|t|T|true|True|TRUE)$/.test(env.CUDA_DISABLE_CONTROL ?? '');
    const all = [
      `--name=${name}`,
      ...variables({
        ...Object.fromEntries(gpumem.map((size, i) => [`CUDA_DEVICE_MEMORY_LIMIT_${i}`, `${size}m`])),
        CUDA_DEVICE_SM_LIMIT: 0,
        CUDA_DEVICE_MEMORY_SHARED_CACHE: `${this.hook}/${cache}`,
        ...env,
      }),
      volume(folder, this.hook),
      volume(this.library, `${this.hook}/libvgpu.so`, 'ro'),
      volume(sharedFolder(join(this.root, 'tmp/vgpulock')), '/tmp/vgpulock'),
      ...(unlimited ? [] : [volume(join(this.folder, 'ld.so.preload'), '/etc/ld.so.preload', 'ro')]),
      ...options,
    ];
    return {
      folder,
      cache: join(folder, cache),
      options: all,
      start: () => this.podman.start(this.m, 'base', all),
    };
  }
}

/**
 * A cache as HAMi-core leaves it, with one card. Returns how many cards the monitor would export from it: that holds
 * the file for good, whatever becomes of its name, and would crash if it shrank.
 */
export function leaveCache(t: TestContext, path: string): () => number {
  const [MAGIC, CARD_COUNT_AT, UUIDS_AT] = [19920718, 56, 64];
  const bytes = Buffer.alloc(2 << 20);
  bytes.writeInt32LE(MAGIC, 0);
  bytes.writeInt32LE(1, 4);
  bytes.writeInt32LE(1, CARD_COUNT_AT);
  bytes.write(`GPU-${randomUUID()}`, UUIDS_AT);
  const fd = openSync(path, 'w+');
  t.onTestFinished(() => closeSync(fd));
  fchmodSync(fd, 0o666);
  writeSync(fd, bytes);
  return () => {
    t.expect(readSync(fd, bytes, 0, bytes.length, 0)).toBe(bytes.length);
    return bytes.readInt32LE(CARD_COUNT_AT);
  };
}

/** Runs kernels of 50 ms, one after another, until the program is killed at the test's end. */
export async function keepBusy({ cuda }: Program): Promise<void> {
  const kernel = await cuda.must('cuModuleGetFunction', OUT, await cuda.must('cuModuleLoadData', OUT, 'any'), 'spin');
  const length = (await cuda.caller.call('malloc', 8)).value;
  await cuda.caller.call('memcpy', length, words(50_000_000), 8);
  const launch = () => cuda.must('cuLaunchKernel', kernel, 1, 1, 1, 1, 1, 1, 0, null, words(length), null);
  (async () => {
    for (;;) await launch().then(() => cuda.must('cuCtxSynchronize'));
  })().catch(() => {});
}
