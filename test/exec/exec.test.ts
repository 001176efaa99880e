// A child keeps the shim and its settings, however it is started and whatever its launcher does to the environment.
import { spawnSync } from 'node:child_process';
import { chmodSync, chownSync, copyFileSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { type Env, native, shim } from '../support';
import { compile, SHARED, scratch } from './fixtures';

const SETTINGS = { CUDA_DEVICE_MEMORY_LIMIT: '1g', VGPU_GROUP: 'sim', VGPU_HOME: scratch };
const KEPT = { ...SETTINGS, LD_PRELOAD: shim };
const ENV = '/usr/bin/env';

function run(command: string[], env: Env = {}, cwd?: string) {
  const [file, ...args] = command;
  return spawnSync(file!, args, { env: { PATH: '/usr/bin:/bin', ...KEPT, ...env }, encoding: 'utf8', cwd });
}

/** The environment that a command prints, less what shells add. */
function seen(command: string[], env?: Env, cwd?: string): Env {
  const { stdout, stderr, status } = run(command, env, cwd);
  expect({ status, stderr }).toEqual({ status: 0, stderr: '' });
  const pairs = stdout.split('\n').flatMap((line) => (line ? [line.split(/=(.*)/s, 2)] : []));
  return Object.fromEntries(pairs.filter(([name]) => !/^(PWD|SHLVL|_|PATH|LC_CTYPE)$/.test(name!)));
}

const launcher = (...args: string[]) => [compile('exec/fixtures/launcher.c', ['-pthread']), ...args];
const cleared = (...variables: string[]) => [ENV, '-i', ...variables, ENV];

function script(text: string): string {
  const path = join(mkdtempSync(join(scratch, 'script-')), 'run');
  writeFileSync(path, text, { mode: 0o755 });
  return path;
}

const SEARCHING = ['execvp', 'execvpe', 'execlp', 'posix_spawnp'];
const DIRECT = ['execve', 'execv', 'execl', 'execle', 'execveat', 'posix_spawn'];
const SHELLS = ['system', 'popen'];

describe('each form', () => {
  test.for([...DIRECT, ...SEARCHING, ...SHELLS, 'fexecve', 'vfork', 'signal'])(
    '%s restores what was dropped',
    (form) => {
      const program = SEARCHING.includes(form) ? 'env' : ENV;
      expect(seen(launcher(form, program, 'OTHER=a b', 'LD_PRELOAD=libm.so.6'))).toEqual({
        ...SETTINGS,
        OTHER: 'a b',
        LD_PRELOAD: `libm.so.6:${shim}`,
      });
    },
  );

  test.for([...DIRECT, ...SEARCHING, ...SHELLS])(
    '%s fails, or falls back on the shell, as without the shim',
    (form) => {
      for (const program of ['/no/such/program', '/', script('echo no first line\n')]) {
        const { status, stdout, stderr } = run(launcher(form, program), { LD_PRELOAD: undefined });
        expect(run(launcher(form, program))).toMatchObject({ status, stdout, stderr });
      }
    },
  );

  test('a list of arguments arrives whole', () => {
    const { stdout } = run(launcher('with-arguments', script('#!/bin/sh\nprintf "[%s]" "$@" "$A"\n'), 'A=b'));
    expect(stdout).toBe('[one][two words][][b]');
  });

  test('a null environment counts as empty', () => {
    expect(seen(launcher('no-environment', ENV))).toEqual(KEPT);
  });

  test.for(SHELLS)('%s keeps quotes, in the command and in settings, as text', (form) => {
    const odd = `it's $(echo run) \`echo run\` "\\`;
    const env = { VGPU_LEDGER: odd, 'VGPU_odd-name': 'x' };
    const { stdout, status } = run(launcher(form, `printf '%s|' "$0" $# 'a'"'"'b' "$VGPU_LEDGER"; exit 7`), env);
    expect({ stdout, status }).toEqual({ stdout: `sh|0|a'b|${odd}|`, status: 7 });
  });

  test.for(SHELLS)('%s takes the longest command that Linux does, whatever is in it', (form) => {
    for (const command of [`: ${"''".repeat(36_000)}; `, `: ${'x'.repeat(131_040)}; `]) {
      expect(seen(launcher(form, `${command}LD_PRELOAD= ${ENV}`))).toEqual(KEPT);
    }
  });

  test("system's own shell is under the shim, so what it starts is too", () => {
    expect(seen(launcher('system', `LD_PRELOAD= ${ENV}`))).toEqual(KEPT);
  });
});

describe('a large environment', () => {
  const many = Array.from({ length: 10_000 }, (_, i) => `SERVICE_${i}=x`);

  test('passes from a thread with the smallest stack', () => {
    const env = seen(launcher('small-stack', ENV, ...many));
    expect(env).toMatchObject(KEPT);
    expect(Object.keys(env)).toHaveLength(many.length + Object.keys(KEPT).length);
  });

  test('passes from a process that is over its limit on address space', () => {
    expect(seen(launcher('address-limit', ENV, ...many.slice(0, 4000)))).toMatchObject(KEPT);
  });

  test.for(['many-vforks', 'many-threads'])('does not pile up in a parent that uses vfork: %s', (form) => {
    expect(run(launcher(form, '/bin/true', ...many)).stdout).toBe('grew by 0 pages\n');
  });
});

describe('launchers', () => {
  test.for(['/bin/sh', '/bin/bash'])('a %s script that overwrites LD_PRELOAD, as python.sh does', (shell) => {
    const launch = script(`#!${shell}\nexport LD_PRELOAD=libm.so.6\n"$@" || exit 1\n`);
    expect(seen([launch, launch, ENV])).toEqual({ ...SETTINGS, LD_PRELOAD: `libm.so.6:${shim}` });
  });

  test('env -i, many deep, adds nothing twice', () => {
    const { stdout } = run([ENV, '-i', ENV, '-i', ENV, ENV, ENV]);
    expect(stdout.split('\n').sort()).toEqual(run(cleared()).stdout.split('\n').sort());
    expect(seen(cleared())).toEqual(KEPT);
  });

  test.for([
    `subprocess.run('${ENV}', env={})`,
    `subprocess.run('${ENV}', env={}, close_fds=False)`,
    `subprocess.run('env', env={}, shell=True, preexec_fn=lambda: None)`,
    `os.environ.clear(); os.system('${ENV}')`,
    ...['fork', 'spawn', 'forkserver'].map(
      (method) =>
        `os.environ.clear(); p = multiprocessing.get_context('${method}').Process(target=os.execv, args=('${ENV}', ['env'])); p.start(); p.join()`,
    ),
  ])('Python: %s', (code) => {
    expect(seen(['python3', '-c', `import multiprocessing, os, subprocess; ${code}`])).toEqual(KEPT);
  });

  test("Node's child_process", () => {
    const code = `child_process.spawnSync('${ENV}', { env: {}, stdio: 'inherit' })`;
    expect(seen([process.execPath, '-e', code])).toEqual(KEPT);
  });

  test.for(['before', 'after'])('another interposer, loaded %s the shim, still sees the call', (order) => {
    const faker = compile('exec/fixtures/faker.c', SHARED);
    const LD_PRELOAD = order === 'before' ? `${faker}:${shim}` : `${shim}:${faker}`;
    const { stdout, stderr } = run(launcher('execve', ENV, `LD_PRELOAD=${faker}`), { LD_PRELOAD });
    expect(stdout).toContain(`LD_PRELOAD=${faker}:${shim}\n`);
    expect(stderr).toBe(`faker: execve ${ENV}\n`);
  });
});

describe('what does not come back', () => {
  /** The variables by which a child stays inside its parent's groups all the same. */
  const outerScope = (parent: object) => {
    const placing = Object.entries(parent).filter(([name]) => /^(CUDA_DEVICE_|VGPU_(GROUP|HOME))/.test(name));
    return { VGPU_OUTER: '1', ...Object.fromEntries(placing.map(([name, value]) => [`VGPU_OUTER1_${name}`, value])) };
  };

  test('a setting that was changed, or emptied on purpose', () => {
    const chosen = { CUDA_DEVICE_MEMORY_LIMIT: '512m', VGPU_GROUP: '' };
    expect(seen(cleared('CUDA_DEVICE_MEMORY_LIMIT=512m', 'VGPU_GROUP='))).toEqual({
      ...KEPT,
      ...chosen,
      ...outerScope(KEPT),
    });
  });

  test.for([
    ['VGPU_LEDGER', 'VGPU_GROUP'],
    ['VGPU_LEDGER', 'CUDA_DEVICE_MEMORY_SHARED_CACHE'],
    ['CUDA_DEVICE_MEMORY_SHARED_CACHE', 'VGPU_GROUP'],
    ['CUDA_DEVICE_MEMORY_LIMIT_0', 'CUDA_DEVICE_MEMORY_LIMIT'],
    ['CUDA_DEVICE_SM_LIMIT_1', 'CUDA_DEVICE_SM_LIMIT'],
  ] as const)('%s, where it would override a new %s', ([stronger, weaker]) => {
    const env = { [stronger]: '50', [weaker]: '40' };
    expect(seen(cleared(`${weaker}=30`), env)).not.toHaveProperty(stronger);
    expect(seen(cleared(`${weaker}=40`), env)).toMatchObject(env);
  });

  test('anything, under CUDA_DISABLE_CONTROL in the child or the parent', () => {
    expect(run(cleared('CUDA_DISABLE_CONTROL=true')).stdout).toBe('CUDA_DISABLE_CONTROL=true\n');
    expect(run(cleared(), { CUDA_DISABLE_CONTROL: 'true' }).stdout).toBe('');
    expect(seen(cleared('CUDA_DISABLE_CONTROL=false'))).toMatchObject(KEPT);
  });

  const linked = () =>
    compile('exec/fixtures/launcher.c', ['-pthread', '-Wl,--no-as-needed', shim, `-Wl,-rpath,${native}`]);

  test('LD_PRELOAD, where the library came by another way, as by /etc/ld.so.preload', () => {
    expect(seen([linked(), 'execve', ENV], { LD_PRELOAD: undefined })).toEqual(SETTINGS);
  });

  test('anything in a set-gid program', (t) => {
    t.skip(process.geteuid!() !== 0, 'only root can give a file to another group');
    const program = join(scratch, 'set-gid');
    copyFileSync(linked(), program);
    chownSync(program, 0, 65534);
    chmodSync(program, 0o2755);
    const own = run([program, 'own-environment', ENV]).stdout;
    t.skip(own.includes('LD_PRELOAD'), 'set-gid has no effect here'); // else glibc removes that variable
    expect(run([program, 'execve', ENV]).stdout).toBe('');
  });

  function copy(): { folder: string; path: string } {
    const folder = mkdtempSync(join(scratch, 'copy-'));
    copyFileSync(shim, join(folder, 'libvgpu.so'));
    return { folder, path: join(folder, 'libvgpu.so') };
  }

  test('the library, where the child preloads another copy', () => {
    const { path } = copy();
    expect(seen(cleared(`LD_PRELOAD=${path}`))).toEqual({ ...SETTINGS, LD_PRELOAD: path });
  });

  test('but a libvgpu.so that is a folder, or empty, does not stand in for it', () => {
    for (const spoil of [(path) => writeFileSync(path, ''), (path) => mkdirSync(path)]) {
      const { path } = copy();
      rmSync(path);
      spoil(path);
      expect(run([ENV, `LD_PRELOAD=${path}`, 'cat', '/proc/self/maps']).stdout).toMatch(/libvgpu\.so$/m);
    }
  });

  test('a library that has gone', () => {
    const { path } = copy();
    const command = ['python3', '-c', `import os; os.unlink('${path}'); os.execve('${ENV}', ['env'], {})`];
    expect(seen(command, { LD_PRELOAD: path })).toEqual({});
  });

  test('but a relative path that a change of folder has broken is made good', () => {
    const { folder } = copy();
    const { stdout } = run([ENV, '-C', '/', 'cat', '/proc/self/maps'], { LD_PRELOAD: './libvgpu.so' }, folder);
    expect(stdout).toContain(join(folder, 'libvgpu.so'));
  });
});
