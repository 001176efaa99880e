// Launching under a library given by path: its variables, and that it writes nothing outside its folder.
import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { newGroup, withSandbox } from '../../lib/harness';
import { identifyShim, shimGroup } from '../../lib/harness/peers';

const folder = mkdtempSync(join(tmpdir(), 'vgpu-peers-'));
afterAll(() => rmSync(folder, { recursive: true }));

function library(name, text) {
  const path = join(folder, name);
  execFileSync('cc', ['-shared', '-x', 'c', '-', '-o', path], { input: `const char *reads = "${text}";` });
  return path;
}

function run(group, script, env = process.env) {
  const command = group.command(['sh', '-c', script], env);
  return execFileSync(command.argv[0], command.argv.slice(1), { env: command.env, encoding: 'utf8' });
}

test.each([
  ['CUDA_DEVICE_MEMORY_LIMIT VGPU_LEDGER', 'vgpu-ctl'],
  ['CUDA_DEVICE_MEMORY_LIMIT', 'hami-core'],
  ['MANAGER_COMPATIBILITY_MODE', 'vgpu-manager'],
  ['NVSHARE_ENABLE_SINGLE_OVERSUB', 'nvshare'],
])('a library that reads %s is %s', (text, kind) => {
  expect(identifyShim(library(`${kind}.so`, text)).kind).toBe(kind);
});

test('a path that cannot be preloaded is refused by name', () => {
  writeFileSync(join(folder, 'notes.txt'), 'text');
  expect(() => identifyShim(join(folder, 'notes.txt'))).toThrow(/notes.txt is not a shared library/);
  expect(() => identifyShim(join(folder, 'absent.so'))).toThrow(/absent.so can't be read \(ENOENT\)/);
  expect(() => identifyShim(library('a b.so', ''))).toThrow(/a space or a colon/);
});

test("the group's limit replaces any inherited one", () => {
  const shim = identifyShim(library('plain.so', ''));
  const group = shimGroup(shim, { folder: join(folder, 'plain'), uuids: [], memoryBytes: 4096 });
  const inherited = { ...process.env, CUDA_DEVICE_MEMORY_LIMIT_0: '9g', CUDA_DEVICE_SM_LIMIT: '5' };
  const script = 'echo $LD_PRELOAD $CUDA_DEVICE_MEMORY_LIMIT $CUDA_DEVICE_MEMORY_LIMIT_0 $CUDA_DEVICE_SM_LIMIT';
  expect(run(group, script, inherited)).toBe(`${shim.path} 4096\n`);
});

const hasNamespaces = spawnSync('unshare', ['--map-root-user', '--mount', 'true']).status === 0;

test.skipIf(!hasNamespaces)("vgpu-manager's group shares an /etc and a /tmp of its own (needs namespaces)", () => {
  const shim = identifyShim(library('manager.so', 'MANAGER_COMPATIBILITY_MODE'));
  const group = shimGroup(shim, { folder: join(folder, 'manager'), uuids: ['GPU-1', 'GPU-2'] });
  const made = `/tmp/${basename(folder)}.made`;
  run(group, `echo $MANAGER_VISIBLE_DEVICES > ${made}`);
  expect(existsSync(made)).toBe(false);
  expect(run(group, `cat ${made}; grep -c -m1 manager.so /proc/self/maps`)).toBe('GPU-1,GPU-2\n1\n');
  expect(run(group, 'cat /etc/passwd')).toBe(readFileSync('/etc/passwd', 'utf8'));
  expect(run(group, `test /etc -ef ${folder}/manager/etc && echo covered`)).toBe('covered\n');
});

test.skipIf(!hasNamespaces)("nvshare's groups share one scheduler, in a /var/run of their own (needs namespaces)", () =>
  withSandbox({ simulate: true }, async (sandbox) => {
    const shim = identifyShim(library('libnvshare.so', 'NVSHARE_ENABLE_SINGLE_OVERSUB'));
    await expect(newGroup(sandbox, shim, {})).rejects.toThrow('Put nvshare-scheduler beside');
    const made = `/var/run/${basename(folder)}`;
    const script = `#!/bin/sh\necho started >>${made}; echo listening >&2; exec sleep 600`;
    writeFileSync(join(folder, 'nvshare-scheduler'), script, { mode: 0o755 });
    await newGroup(sandbox, shim, {});
    const group = await newGroup(sandbox, shim, {});
    expect([run(group, `cat ${made}`), existsSync(made)]).toEqual(['started\n', false]);

    // nvshare opens the driver by this name, and looks all these up.
    const agent = sandbox.agent({ env: { ...sandbox.env, LD_LIBRARY_PATH: group.variables.LD_LIBRARY_PATH } });
    const { value: driver } = await agent.call('dlopen', 'libcuda.so', 1);
    expect(readFileSync(`/proc/${agent.pid}/maps`, 'utf8')).toContain('/simulator/copies/libcuda.so');
    for (const name of ['cuMemcpyHtoDAsync_v2', 'cuLaunchKernel'])
      expect((await agent.call('dlsym', driver, name)).value, name).not.toBe(0n);
  }),
);
