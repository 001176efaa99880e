// A temporary home for the CLI, and the small C programs that these tests give it.
import { execFileSync, spawnSync } from 'node:child_process';
import { mkdtempSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll } from 'vitest';
import { packageRoot, simulatorDir } from '../../lib/core/paths';
import { Sandbox } from '../../lib/harness';
import { createMachine, type MachineOptions } from '../../lib/harness/simulator';
import { testEnvironment } from '../support/target';

export const bin = join(packageRoot, 'bin', 'vgpu-ctl');

export function workbench() {
  const sandbox = new Sandbox();
  afterAll(() => sandbox.close());
  const folder = () => mkdtempSync(join(sandbox.folder, 'f'));
  const environment = (extra = {}) => ({ ...testEnvironment(), VGPU_HOME: folder(), ...extra });

  return {
    folder,
    environment,
    /** The variables under which the CLI takes a simulated machine for a real one. */
    asReal: (options: MachineOptions = {}) => createMachine(folder(), options).env,
    /** The same, by another path, so that not even a workload's judge knows it for the simulator. */
    disguised(options: MachineOptions = {}) {
      const [machine, driver] = [createMachine(folder(), options), join(folder(), 'driver')];
      symlinkSync(simulatorDir, driver);
      return { machine, env: { ...machine.env, LD_LIBRARY_PATH: driver } };
    },
    compile(source: string, output: string) {
      const path = join(folder(), output);
      const kind = output.includes('.so') ? ['-shared', '-fPIC'] : [];
      execFileSync('cc', [...kind, '-o', path, join(__dirname, 'programs', source), '-ldl', '-lpthread']);
      return path;
    },
    cli(args: string[], env = {}, prefix: string[] = []) {
      const cwd = folder();
      const [file, ...rest] = [...prefix, bin, ...args];
      const result = spawnSync(file!, rest, { cwd, env: environment(env), encoding: 'utf8' });
      return {
        ...result,
        cwd,
        get json() {
          if (!result.stdout) throw new Error(`no result: ${result.stderr}`);
          return JSON.parse(result.stdout);
        },
      };
    },
  };
}
