// Real containers, from images made here out of this machine's own programs. Nothing is pulled, and all of it lives
// in a temporary store.

import { spawnSync } from 'node:child_process';
import { cpSync, mkdirSync, mkdtempSync, readdirSync, realpathSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { expect } from 'vitest';
import { packageRoot } from '../../../lib/core/paths';
import { agentPath, type Machine, native, type Program } from '../../support';
import { has, run } from './tools';

/** Other users, inside a container, need root or a range of ids set aside. */
export const canRunContainers =
  has('podman', 'runc') && process.getuid!() === 0 && spawnSync('unshare', ['-mnpf', 'true']).status === 0;

const PROGRAMS = 'sh env cat cmp cp mv rm mkdir mktemp chmod sync readlink sleep test'.split(' ');
const DRIVER_STATE = '/run/driver.state';

/** Runs a program as an SSH or VNC login would. The one variable stands in for the driver's device files. */
export const EMPTIED = ['env', '-i', `VGPU_SIM_STATE=${DRIVER_STATE}`];

export const volume = (from: string, to: string, mode = 'rw') => `--volume=${from}:${to}:${mode}`;
export const variables = (env: Record<string, string | number>) =>
  Object.entries(env).map(([name, value]) => `--env=${name}=${value}`);

/** What NVIDIA's runtime does for a container: its driver appears among the system's libraries. */
export function driver(m: Machine): string[] {
  const simulator = join(native, 'simulator');
  const libraries = readdirSync(simulator).filter((name) => name.includes('.so'));
  return [
    ...libraries.map((name) => volume(join(simulator, name), `/usr/lib/${name}`, 'ro')),
    volume(m.sim.statePath, DRIVER_STATE),
    ...variables({ VGPU_SIM_STATE: DRIVER_STATE }),
  ];
}

export class Podman {
  readonly command: string[];
  private readonly folder: string;

  constructor(folder: string) {
    this.folder = folder;
    const places = ['root', 'runroot', 'tmpdir'].map((name) => `--${name}=${join(folder, name)}`);
    // runc also starts on a host that mixes cgroups v1 and v2; vfs works on any file system, and leaves no mount.
    const engine = ['--runtime=runc', '--storage-driver=vfs', '--cgroup-manager=cgroupfs', '--events-backend=none'];
    this.command = ['podman', ...places, ...engine];
  }

  call(...args: string[]): Promise<string> {
    return run([...this.command, ...args]);
  }

  /** The start of a command line: an image and its arguments follow. */
  run(...options: string[]): string[] {
    // Podman's own default limits are more than a confined host may grant.
    const limits = ['--ulimit=nofile=1024:1024', '--ulimit=nproc=4096:4096'];
    return [...this.command, 'run', '--pull=never', '--network=none', ...limits, ...options];
  }

  /** An image with a shell, glibc and the agent. `add` may put more in its root. */
  async base(tag: string, { add = (_root: string): unknown => 0, steps = '', node = false } = {}): Promise<void> {
    const context = mkdtempSync(join(this.folder, 'base-'));
    const root = join(context, 'root');
    const place = (from: string, to: string) => cpSync(realpathSync(from), join(root, to));
    const programs = (await run(['which', ...PROGRAMS])).trim().split('\n');
    programs.push(agentPath, ...(node ? [process.execPath] : []));
    for (const program of programs) place(program, join('bin', basename(program)));
    const libraries = new Set((await run(['ldd', ...programs])).match(/\/\S+(?= \(0x)/g));
    const libc = [...libraries].find((library) => library.endsWith('/libc.so.6'))!;
    for (const name of ['libdl.so.2', 'libpthread.so.0', 'librt.so.1', 'libm.so.6'])
      libraries.add(join(dirname(libc), name));
    for (const library of libraries) place(library, library);
    mkdirSync(join(root, 'etc'));
    await run(['mkdir', '-m', '1777', join(root, 'tmp')]);
    await add(root);
    writeFileSync(join(context, 'Containerfile'), `FROM scratch\nCOPY root /\nENV PATH=/bin\n${steps}\n`);
    await this.call('build', '--tag', tag, context);
  }

  /** Builds one of deploy/'s images on a base, once `prepare` has filled a copy of its folder. */
  async derive(tag: string, name: string, base: string, prepare: (context: string) => unknown): Promise<void> {
    const context = mkdtempSync(join(this.folder, 'context-'));
    cpSync(join(packageRoot, 'deploy', name), context, { recursive: true });
    await prepare(context);
    await this.call('build', '--pull=never', `--build-arg=BASE_IMAGE=localhost/${base}`, '--tag', tag, context);
  }

  /** The agent in a new container, before its first call. `before` is a command inside that runs it. */
  spawn(m: Machine, image: string, options: string[] = [], before: string[] = []): Program {
    const wrapper = [...this.run('--interactive', ...driver(m), ...options), image, ...before];
    return m.bare({}, { wrapper, program: '/bin/agent' });
  }

  /** The same, with a context on the card. */
  start(...args: Parameters<Podman['spawn']>): Promise<Program> {
    return started(this.spawn(...args));
  }

  /** Another agent, with a context, in a running container. */
  enter(m: Machine, container: string, options: string[] = [], before: string[] = []): Promise<Program> {
    const wrapper = [...this.command, 'exec', '--interactive', ...options, container, ...before];
    return started(m.bare({}, { wrapper, program: '/bin/agent' }));
  }

  async removeContainers(): Promise<void> {
    await this.call('rm', '--all', '--force', '--time=0');
  }
}

/** Podman relays stderr with a delay, so it is whole only when the container has ended. */
export async function finalStderr({ agent, stderr }: Program): Promise<string> {
  expect(await agent.stop()).toMatchObject({ code: 0 });
  return stderr();
}

async function started(program: Program): Promise<Program> {
  await program.cuda.start().catch((error) => expect.fail(`${error.message}\n${program.stderr()}`));
  return program;
}
