// A replica of a HAMi node: what its chart runs when the device plugin starts, and what the plugin's Allocate call
// (v2.5 to v2.10) gives a container.
import { randomUUID } from 'node:crypto';
import { existsSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import type { Machine, Program } from '../../support';
import { type Podman, variables, volume } from './podman';
import { run, sharedFolder } from './tools';

export const HAMI_VERSION = 'v2.10.0';

export interface Pod {
  /** The container's folder on the host. */
  folder: string;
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
    const unlimited = /^(1|t|T|true|True|TRUE)$/.test(env.CUDA_DISABLE_CONTROL ?? '');
    const all = [
      `--name=${name}`,
      ...variables({
        ...Object.fromEntries(gpumem.map((size, i) => [`CUDA_DEVICE_MEMORY_LIMIT_${i}`, `${size}m`])),
        CUDA_DEVICE_SM_LIMIT: 0,
        CUDA_DEVICE_MEMORY_SHARED_CACHE: `${this.hook}/${randomUUID()}.cache`,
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
      options: all,
      start: () => this.podman.start(this.m, 'base', all),
    };
  }
}
