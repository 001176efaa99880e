// A run works in a temporary copy of the package. Where it was unpacked may be read-only, closed to the other users
// that scenarios become, or a path that LD_PRELOAD can't hold.
import { execFileSync } from 'node:child_process';
import { accessSync, chmodSync, constants, mkdirSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, relative } from 'node:path';
import { VgpuError } from '../../core/errors';
import { packageRoot, simulatorDir } from '../../core/paths';
import { cleanEnvironment, Sandbox, TMPDIR_FIX, Workload } from '../../harness';

const OUR_VARIABLES = /^VGPU_(?!TEST_PYTHON$|TEST_SEED$|SIM_STATE$)/;

export class Workspace extends Sandbox {
  /** Tell it the process group to end, should this process be killed. */
  readonly cleanup: Workload<never>;

  constructor() {
    super({ env: cleanEnvironment(process.env, OUR_VARIABLES) });
    this.cleanup = new Workload([process.execPath, join(__dirname, 'cleanup.js'), this.folder], { tree: true });
    this.onClose(() => this.cleanup.finish().catch((): void => {}));
  }

  /** Where the copy has a file of the package. */
  copyOf(path: string): string {
    return join(this.folder, 'package', relative(packageRoot, path));
  }

  /** Copies the package, and sets the environment that stages start with. With a profile they are on the simulator. */
  prepare(profile: string | undefined): void {
    if (/[\s:]/.test(this.folder))
      throw new VgpuError('FAILED', `can't work in ${tmpdir()} (LD_PRELOAD can't hold its path). ${TMPDIR_FIX}`);
    chmodSync(this.folder, 0o755);
    const copy = this.copyOf(packageRoot);
    try {
      execFileSync('cp', ['-R', `${packageRoot}/.`, copy], { stdio: 'pipe' });
      execFileSync('chmod', ['-R', 'u+w,a+rX', copy], { stdio: 'pipe' });
      accessSync(join(copy, 'bin', 'vgpu-ctl'), constants.X_OK);
    } catch (cause) {
      const why = (cause as Error).message.trim().split('\n').at(-1);
      throw new VgpuError('FAILED', `can't run a copy of the kit in ${tmpdir()} (${why}). ${TMPDIR_FIX}`, { cause });
    }
    const bin = this.subfolder('bin');
    symlinkSync(process.execPath, join(bin, 'node'));
    Object.assign(this.env, {
      PATH: `${bin}:${this.env.PATH ?? '/usr/bin:/bin'}`,
      TMPDIR: this.subfolder('tmp'),
      // CUDA's first device is then NVML's.
      CUDA_DEVICE_ORDER: 'PCI_BUS_ID',
    });
    if (profile === undefined) return;

    // It takes the real driver's place. Under another path, nothing takes it for the simulator.
    const driver = join(this.folder, 'driver');
    symlinkSync(this.copyOf(simulatorDir), driver);
    this.simulate({ profile }, driver);
    this.env.VGPU_SIM_PROFILE = profile;
  }

  subfolder(name: string): string {
    const path = join(this.folder, name);
    mkdirSync(path);
    chmodSync(path, 0o755);
    return path;
  }
}
