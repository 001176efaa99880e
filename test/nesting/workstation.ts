// A simulated machine with several users. It is a mount namespace whose /etc and /dev/shm are folders of the sandbox,
// so its accounts, its /etc/ld.so.preload and its ledgers are never the real machine's.
import { chmodSync, chownSync, copyFileSync, existsSync, mkdirSync, readdirSync, renameSync, rmSync } from 'node:fs';
import { join, relative } from 'node:path';
import { expect, type TestContext } from 'vitest';
import { packageRoot, shimPath, simulatorDir, workloadPath } from '../../lib/core/paths';
import { namespaceOf } from '../../lib/core/processes';
import type { Route } from '../../lib/harness/agent';
import type { MachineOptions } from '../../lib/harness/simulator';
import { background, bin, execute, type Outcome, write } from '../cli/helpers';
import { type Env, type Machine, type Program, simulated, wrapper } from '../support';
import { expectMost, STEADY_LOAD, started, words } from './support';

export const UIDS = { root: 0, first: 1001, second: 1002 };
export type User = keyof typeof UIDS;
export const USERS = Object.keys(UIDS) as User[];

export interface JobOptions {
  /** Added to the few variables of a login. */
  env?: Env;
  /** A command that runs the job, such as `vgpu-ctl run --`. A string is split at its spaces. */
  under?: string | string[];
  forks?: number;
  route?: Route;
}

// The checkout and Node may be in a home that other users can't enter, so they are mounted in the sandbox too.
const MOUNTS = `mount --rbind -o ro "$1" "$0/package"
  mount --bind -o ro "$2" "$0/bin/node"
  mount --bind "$0/shm" /dev/shm
  mount --bind "$0/etc" /etc
  shift 2; exec "$@"`;

export class Workstation {
  readonly m: Machine;
  /** Where `install` puts the shim. */
  readonly installed: string;
  /** The package's own shim, as its users reach it. */
  readonly shim: string;
  private readonly t: TestContext;
  private readonly keeper: Program;

  private constructor(t: TestContext, options: MachineOptions) {
    this.t = t;
    this.m = simulated(t, options);
    this.installed = this.path('opt', 'vgpu');
    this.shim = this.inPackage(shimPath);
    wrapper(t, 'unshare', '--mount', 'setpriv', `--reuid=${UIDS.first}`);
    this.makeFiles();
    const mounts = ['unshare', '--mount', 'sh', '-ec', MOUNTS, this.m.home, packageRoot, process.execPath];
    this.keeper = this.m.bare({}, { wrapper: mounts });
  }

  /** With nothing installed or preloaded yet. The test is skipped unless root runs it. */
  static async boot(t: TestContext, options: MachineOptions = {}): Promise<Workstation> {
    const workstation = new Workstation(t, options);
    await workstation.keeper.agent.call('getpid');
    return workstation;
  }

  path(...parts: string[]): string {
    return join(this.m.home, ...parts);
  }

  home(user: User): string {
    return this.path('home', user);
  }

  /** Where a file of its /dev/shm or of the sandbox is, seen from outside. */
  outside(path: string): string {
    const found = path.startsWith('/dev/shm/') ? this.path(relative('/dev', path)) : path;
    expect(found.startsWith(`${this.m.home}/`), `${path} is in the sandbox`).toBe(true);
    return found;
  }

  /** Deletes a folder of its /dev/shm. That goes by a rename, or a running job could fill it again meanwhile. */
  removeFromShm(name: string): void {
    renameSync(this.path('shm', name), this.path('removed'));
    rmSync(this.path('removed'), { recursive: true });
  }

  /** Whether a process is in its mount namespace. */
  isInside(pid: number): boolean {
    return namespaceOf(pid, 'mnt') === namespaceOf(this.keeper.agent.pid, 'mnt');
  }

  /** As at a reboot. */
  emptyShm(): void {
    for (const name of readdirSync(this.path('shm'))) this.removeFromShm(name);
  }

  /** Root installs the shim with these options, and has every program load it. */
  async install(options = ''): Promise<void> {
    await this.must('root', `install ${this.installed} ${options}`);
    write(this.path('etc', 'ld.so.preload'), `${join(this.installed, 'libvgpu.so')}\n`, 0o644);
  }

  vgpu(user: User, args: string, env?: Env): Promise<Outcome> {
    return this.execute(user, ['vgpu-ctl', ...words(args)], env);
  }

  /** The output of a `vgpu-ctl` command that must succeed. */
  async must(user: User, args: string, env?: Env): Promise<string> {
    const { code, stdout, stderr } = await this.vgpu(user, args, env);
    expect(code, `${user}: vgpu-ctl ${args}\n${stderr}`).toBe(0);
    return stdout;
  }

  execute(user: User, command: string[], env?: Env): Promise<Outcome> {
    const [file, ...args] = this.login(user, env);
    return execute(file!, [...args, ...command], this.m.bareEnv());
  }

  /** A program that has made no call yet. */
  spawn(user: User, { env, under = [], ...options }: JobOptions = {}): Program {
    const prefix = [...this.login(user, env), ...(typeof under === 'string' ? words(under) : under)];
    return this.m.bare({}, { wrapper: prefix, program: this.inPackage(workloadPath('agent')), ...options });
  }

  /** A program with a context on a card. */
  start(user: User, options?: JobOptions, card = 0): Promise<Program> {
    return started(this.spawn(user, options), card);
  }

  /** Keeps the first card busy until the test ends. */
  load(user: User, under = ''): void {
    const [file, ...args] = [...this.login(user), ...words(under), this.inPackage(workloadPath('load'))];
    background(this.t, file!, [...args, ...STEADY_LOAD], this.m.bareEnv());
  }

  /** The words that run a command as this user, from an emptied environment and with no ancestor under the shim. */
  login(user: User, env: Env = {}): string[] {
    const all = {
      HOME: this.home(user),
      PATH: `${this.path('bin')}:${this.inPackage(join(bin, '..'))}:/usr/bin:/bin`,
      LD_LIBRARY_PATH: this.inPackage(simulatorDir),
      VGPU_SIM_STATE: this.m.sim.statePath,
      ...env,
    };
    const variables = Object.entries(all).flatMap(([name, value]) => (value === undefined ? [] : `${name}=${value}`));
    return [
      ...['env', 'CUDA_DISABLE_CONTROL=true', 'nsenter', `--target=${this.keeper.agent.pid}`, '--mount'],
      ...['setpriv', `--reuid=${UIDS[user]}`, `--regid=${UIDS[user]}`, '--clear-groups'],
      ...['env', '-i', ...variables],
    ];
  }

  private inPackage(path: string): string {
    return this.path('package', relative(packageRoot, path));
  }

  private makeFiles(): void {
    const modes = { '.': 0o755, bin: 0o755, etc: 0o755, home: 0o755, package: 0o755, shm: 0o1777 };
    for (const [name, mode] of Object.entries(modes)) {
      mkdirSync(this.path(name), { recursive: true });
      chmodSync(this.path(name), mode);
    }
    write(this.path('bin', 'node'), '');
    const accounts = USERS.map((user) => `${user}:x:${UIDS[user]}:${UIDS[user]}::${this.home(user)}:/bin/sh\n`);
    write(this.path('etc', 'passwd'), accounts.join(''), 0o644);
    if (existsSync('/etc/ld.so.cache')) copyFileSync('/etc/ld.so.cache', this.path('etc', 'ld.so.cache'));
    for (const user of USERS) {
      mkdirSync(this.home(user), 0o700);
      chownSync(this.home(user), UIDS[user], UIDS[user]);
    }
  }
}

/** As `expectMost`, for a job that starts now and ends afterwards. */
export async function expectWithNewJob(
  w: Workstation,
  user: User,
  bytes: number,
  card = 0,
  options?: JobOptions,
): Promise<void> {
  const job = await w.start(user, options, card);
  await expectMost(w.m, [job], bytes, card);
  await job.agent.stop();
}
