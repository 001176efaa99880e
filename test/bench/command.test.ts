// `vgpu-ctl bench` on the simulator, with made-up peers that go wrong in each way. No speed is asserted.
import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { packageRoot, shimPath, workloadPath } from '../../lib/core/paths';
import { newGroup, withSandbox } from '../../lib/harness';

const folder = mkdtempSync(join(tmpdir(), 'vgpu-bench-'));
afterAll(() => rmSync(folder, { recursive: true }));
const scratch = join(folder, 'scratch');
mkdirSync(scratch);
writeFileSync(join(folder, 'a-file'), '');

const cli = join(packageRoot, 'bin', 'vgpu-ctl');
const env = { ...process.env, VGPU_HOME: folder, TMPDIR: scratch };
const QUICK = ['bench', '--simulate', '--rounds', '1'];
const bench = (...args) => spawnSync(cli, [...QUICK, ...args], { env, encoding: 'utf8' });

function measured(...args) {
  const { stdout, stderr, status } = bench('--json', ...args);
  expect(status, stdout + stderr).toBe(0);
  return JSON.parse(stdout);
}

function peer(name, atLoad) {
  const source = `#include <signal.h>\n#include <stdio.h>\n#include <unistd.h>\n__attribute__((constructor)) void go(void) { ${atLoad}; }`;
  execFileSync('cc', ['-shared', '-fPIC', '-x', 'c', '-', '-o', join(folder, name)], { input: source });
  return ['--peer', join(folder, name)];
}

test('a peer that crashes, fails or does not limit is a result', () => {
  const peers = [
    ...peer('crash.so', 'raise(SIGSEGV)'),
    ...peer('fail.so', 'fputs("no licence\\n", stderr); _exit(3)'),
    ...peer('idle.so', 'puts("hello"); puts("{\\"log\\" started}")'),
    ...['--peer', shimPath],
  ];
  expect(measured('--only', 'allocate-small', ...peers).rows[0].cells).toMatchObject({
    'no shim': { outcome: 'ok' },
    'vgpu-ctl': { outcome: 'ok', p99: expect.any(Number) },
    'crash.so': { outcome: 'crashed', detail: 'SIGSEGV' },
    'fail.so': { outcome: 'failed', detail: 'no licence' },
    'idle.so': { outcome: 'not limiting' },
    'vgpu-ctl (peer 4)': { outcome: 'ok' },
  });
  expect(readdirSync(scratch)).toEqual([]);
});

test('a peer that hangs is a result', () => {
  const { rows } = measured('--only', 'memory-info', '--timeout', '5', ...peer('hang.so', 'pause()'));
  expect(rows[0].cells['hang.so']).toEqual({ outcome: 'hung', detail: 'no end in 5 s' });
});

test("what is held is the driver's figure, and every allocator can pass the limit where nothing stops it", () => {
  const { rows } = measured('--only', 'holding', ...peer('none.so', ''));
  expect(rows).toHaveLength(12);
  for (const { id, cells } of rows) {
    expect(cells['none.so'].note, id).toBe('never refused');
    expect(cells['none.so'].figure / 2 ** 30, id).toBeGreaterThan(3.5);
    expect(cells['vgpu-ctl'].figure, id).toBeLessThanOrEqual(2 ** 30);
  }
});

test.each([
  ['own', 20e6, 1],
  ['none', 50e3, 0],
] as const)('the wait for a module ends only when the limit counts it (NVML lists %s)', (nvmlPids, budgetUs, counted) =>
  withSandbox({ simulate: true, machine: { nvmlPids } }, async (sandbox) => {
    const group = await newGroup(sandbox, { path: shimPath, kind: 'vgpu-ctl' }, { memoryBytes: 2 ** 31 });
    const line = await sandbox.start([workloadPath('bench'), 'unseen', `budget-us=${budgetUs}`], { group }).result();
    expect(line).toMatchObject({ counted });
  }),
);

test('every row of calls, processes and commands can be measured', () => {
  const listed = JSON.parse(spawnSync(cli, ['bench', '--list', '--json'], { env, encoding: 'utf8' }).stdout).rows;
  const ids = listed
    .filter(({ id, section }) => /calls|process|commands/.test(section) && !/crowd|1000000/.test(id))
    .map(({ id }) => id);
  const { rows, skipped } = measured('--only', ids.join(','));
  expect([...rows, ...skipped].map(({ id }) => id).sort()).toEqual(ids.sort());
  expect(skipped.filter(({ id }) => !id.startsWith('vulkan'))).toEqual([]);
});

test('--out writes the reports, and --baseline fails on a regression', () => {
  const out = join(folder, 'out', 'new');
  const first = bench('--only', ' Hold-Linear,pytorch-eager,host-memory', '--out', out);
  expect(first.status, first.stderr).toBe(0);
  expect(first.stdout).toMatch(/^Simulated GPU.*Not run, as it needs a GPU: pytorch-eager/s);
  expect(readFileSync(join(out, 'bench.md'), 'utf8')).toContain('| blocks of 16 MiB |');
  expect(readFileSync(join(out, 'bench.svg'), 'utf8')).toMatch(/^<svg .*<\/svg>\n$/s);

  const baseline = join(out, 'bench.json');
  expect(bench('--only', 'hold-linear', '--baseline', baseline).stdout).toContain('0 regressions in 1 row');
  expect(bench('--only', 'hold-linear', '--baseline', baseline, '--out', `${out}/`)).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('would overwrite the baseline'),
  });
  const better = JSON.parse(readFileSync(baseline, 'utf8'));
  better.rows.find(({ id }) => id === 'host-memory').cells['vgpu-ctl'].figure = -(2 ** 30);
  writeFileSync(baseline, JSON.stringify(better));
  const second = bench('--only', 'host-memory', '--baseline', baseline);
  expect(second.stdout).toContain('REGRESSION in host-memory: was -1,024 MiB');
  expect(second.status).toBe(1);
});

test.each([
  [['--only', 'alloc'], /no row "alloc".*--list/],
  [['--only', 'pytorch'], /None of the chosen rows can run.*needs a GPU/],
  [['--rounds', '0'], /rounds must be a whole number/],
  [['--timeout', 'soon'], /timeout must be a whole number/],
  [['--peer', join(folder, 'absent.so')], /absent.so can't be read/],
  [['--out', join(folder, 'a-file')], /not a folder that can be written/],
  [['--out', '/proc/absent/out'], /not a folder that can be written/],
  [['--baseline', join(folder, 'absent.json')], /absent.json can't be read/],
])('%j is refused before anything is measured', (args, message) => {
  expect(bench(...args)).toMatchObject({ status: 2, stdout: '', stderr: expect.stringMatching(message) });
});

test('where the driver does not work, it does not fall back to the simulator', () => {
  const broken = join(folder, 'broken');
  mkdirSync(broken);
  writeFileSync(join(broken, 'libcuda.so.1'), '');
  const run = spawnSync(cli, ['bench'], { env: { ...env, LD_LIBRARY_PATH: broken }, encoding: 'utf8' });
  expect(run).toMatchObject({ status: 1, stdout: '', stderr: expect.stringContaining('add --simulate') });
});

test('SIGTERM leaves nothing behind', async () => {
  const mark = join(folder, 'pid');
  const stuck = peer('stuck.so', `FILE *f = fopen("${mark}", "w"); fprintf(f, "%d", getpid()); fclose(f); pause()`);
  const child = spawn(cli, [...QUICK, '--only', 'launch', ...stuck], { env, stdio: 'ignore' });
  await expect.poll(() => readFileSync(mark, 'utf8'), { timeout: 60_000 }).toMatch(/\d/);
  child.kill('SIGTERM');
  expect(await once(child, 'exit')).toEqual([null, 'SIGTERM']);
  expect(readdirSync('/proc')).not.toContain(readFileSync(mark, 'utf8'));
  expect(readdirSync(scratch)).toEqual([]);
});

test('task-spooler without its GPU support is refused, with the fix', () => {
  writeFileSync(join(folder, 'ts'), '\x7fELF TS_SOCKET');
  const { status, stderr } = bench('--only', 'queue', '--peer', join(folder, 'ts'));
  expect([status, stderr]).toEqual([2, expect.stringContaining('Give the GPU fork')]);
});

test("a queue's row is measured for vgpu-ctl alone, and leaves nothing behind", () => {
  const { cells } = measured('--only', 'queue-handover', '--peer', shimPath).rows[0];
  expect(Object.keys(cells)).toEqual(['vgpu-ctl']);
  expect(cells['vgpu-ctl'].figure, 'a job began before the last had left it room').toBeGreaterThan(0);
  expect(readdirSync(scratch)).toEqual([]);
});

test('under `run`, what is called no shim has none, and a peer is alone', () => {
  const alone = peer('alone.so', 'void *dlsym(void *, const char *); if (dlsym(0, "vgpu_unhooked")) _exit(3)');
  const args = [
    'run',
    '--simulate',
    '--memory',
    '1GiB',
    '--',
    cli,
    ...QUICK,
    '--json',
    '--only',
    'allocate-small',
    ...alone,
  ];
  const { stdout, stderr } = spawnSync(cli, args, { env, encoding: 'utf8' });
  expect(JSON.parse(stdout).rows[0].cells, stderr).toMatchObject({
    'no shim': { outcome: 'ok' },
    'vgpu-ctl': { outcome: 'ok' },
    'alone.so': { outcome: 'not limiting' },
  });

  const script = `
    const { withSandbox } = require(${JSON.stringify(join(packageRoot, 'dist', 'harness'))});
    withSandbox({}, async (sandbox) => {
      const child = sandbox.start(['sh', '-c', 'cat /proc/self/maps >&2; env >&2']);
      await child.finish();
      console.log(child.stderr);
    });`;
  const seen = execFileSync(cli, ['run', '--simulate', '--memory', '1GiB', '--', 'node', '-e', script], {
    env,
    stdio: 'pipe',
    encoding: 'utf8',
  });
  expect(seen).toContain('libc.so');
  expect(seen).not.toMatch(/ \/.*libvgpu\.so|^(CUDA_DEVICE_MEMORY_LIMIT|VGPU_RUN|CUDA_DISABLE_CONTROL)=/m);
});
