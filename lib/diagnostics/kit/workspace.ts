// A run works in a temporary copy of the package. Where it was unpacked may be read-only, closed to the other users
// that scenarios become, or a path that LD_PRELOAD can't hold.
import { type ChildProcess, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { accessSync, chmodSync, constants, mkdirSync, mkdtempSync, realpathSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, relative } from 'node:path';
import { VgpuError } from '../../core/errors';
import { packageRoot, simulatorDir } from '../../core/paths';
import { withoutShims } from '../../harness/peers';
import { createMachine, type Machine } from '../../harness/simulator';

const TMPDIR_FIX = 'Set TMPDIR to a writable folder that may hold programs, with no space or colon in its path.';

function makeFolder(): string {
  try {
    const parent = realpathSync(tmpdir());
    if (/[\s:]/.test(parent)) throw new Error("LD_PRELOAD can't hold its path");
    return mkdtempSync(join(parent, 'vgpu-kit-'));
  } catch (cause) {
    throw new VgpuError('FAILED', `can't work in ${tmpdir()} (${(cause as Error).message}). ${TMPDIR_FIX}`, { cause });
  }
}

export class Workspace {
  readonly folder: string = makeFolder();
  readonly packageRoot: string = join(this.folder, 'package');
  readonly #janitor: ChildProcess = spawn(process.execPath, [join(__dirname, 'janitor.js'), this.folder], {
    stdio: ['pipe', 'ignore', 'ignore'],
    detached: true,
  });
  readonly #cleaned: Promise<unknown> = once(this.#janitor, 'exit');

  /** Copies the package, and changes this process's environment to the one that stages start with. */
  enter(): void {
    chmodSync(this.folder, 0o755);
    try {
      execFileSync('cp', ['-R', `${packageRoot}/.`, this.packageRoot], { stdio: 'pipe' });
      execFileSync('chmod', ['-R', 'u+w,a+rX', this.packageRoot], { stdio: 'pipe' });
      accessSync(join(this.packageRoot, 'bin', 'vgpu-ctl'), constants.X_OK);
    } catch (cause) {
      const why = (cause as Error).message.trim().split('\n').at(-1);
      throw new VgpuError('FAILED', `can't run a copy of the kit in ${tmpdir()} (${why}). ${TMPDIR_FIX}`, { cause });
    }
    const bin = this.subfolder('bin');
    symlinkSync(process.execPath, join(bin, 'node'));

    const kept = withoutShims(process.env);
    for (const name of Object.keys(process.env)) {
      if (!(name in kept) || /^VGPU_(?!TEST_PYTHON$|TEST_SEED$|SIM_STATE$)/.test(name)) delete process.env[name];
    }
    Object.assign(process.env, {
      PATH: `${bin}:${process.env.PATH ?? '/usr/bin:/bin'}`,
      TMPDIR: this.subfolder('tmp'),
      VGPU_HOME: this.subfolder('home'),
      // CUDA's first device is then NVML's.
      CUDA_DEVICE_ORDER: 'PCI_BUS_ID',
    });
  }

  /** Puts the simulator in the real driver's place. Under another path, nothing takes it for the simulator. */
  simulate(profile: string): Machine {
    const machine = createMachine(this.subfolder('machine'), { profile });
    const driver = join(this.folder, 'driver');
    symlinkSync(join(this.packageRoot, relative(packageRoot, simulatorDir)), driver);
    const libraries = [driver, process.env.LD_LIBRARY_PATH].filter(Boolean).join(':');
    Object.assign(process.env, machine.env, { LD_LIBRARY_PATH: libraries, VGPU_SIM_PROFILE: profile });
    delete process.env.CUDA_VISIBLE_DEVICES;
    return machine;
  }

  subfolder(name: string): string {
    const path = join(this.folder, name);
    mkdirSync(path);
    chmodSync(path, 0o755);
    return path;
  }

  /** Names the process group to end, should this process be killed. */
  guard(leader: number | undefined): void {
    this.#janitor.stdin?.write(`${leader ?? ''}\n`);
  }

  async close(): Promise<void> {
    this.#janitor.stdin?.end();
    await this.#cleaned;
  }
}
