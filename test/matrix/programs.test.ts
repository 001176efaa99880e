// Runtimes, C libraries, sanitizers, allocators and tools: each ends as it does with no shim, and is limited.
import { execFileSync } from 'node:child_process';
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, type TestContext } from 'vitest';
import { compile, SHARED, scratch } from '../exec/fixtures';
import { has } from '../ship/support/tools';
import { type Env, native } from '../support';
import { fill, installed, row } from './support';

/** What fits in 1 GiB beside a context. */
const FULL = { gives: { code: 3, stdout: expect.stringMatching(/^11 blocks$/m), stderr: '' } };
const LINKED = ['-DLINKED', join(native, 'simulator', 'libcuda.so.1')];

const source = (name: string) => join(__dirname, 'programs', name);
const library = (...flags: string[]) => fill('-DLIBRARY', ...SHARED, ...flags);

function tool(t: TestContext, name: string): string {
  t.skip(!has(name), `${name} is absent: run .ci/install.d/matrix.sh`);
  return name;
}

function goBuild(t: TestContext, name: string, env: Env): string {
  const output = join(scratch, name);
  const whole = { ...process.env, GOCACHE: join(scratch, 'go'), GOPROXY: 'off', ...env };
  if (!existsSync(output)) execFileSync(tool(t, 'go'), ['build', '-o', output, source(`${name}.go`)], { env: whole });
  return output;
}

const python = (t: TestContext, ...args: string[]) => [tool(t, '/usr/bin/python3'), source('fill.py'), ...args];

row('Python', FULL, (t) => ({ command: python(t) }));

row('Node', FULL, () => ({
  command: [process.execPath, '-e', 'process.dlopen({ exports: {} }, process.argv[1]); process.exit(3)', library()],
}));

row('Java', FULL, (t) => {
  if (!existsSync(join(scratch, 'Fill.class'))) execFileSync(tool(t, 'javac'), ['-d', scratch, source('Fill.java')]);
  return { command: ['java', '-XX:-UsePerfData', '-cp', scratch, 'Fill', library()] };
});

row('Go, with cgo', FULL, (t) => ({ command: [goBuild(t, 'fill', { CGO_ENABLED: '1', CGO_LDFLAGS: library() })] }));

row('a child of Go, without cgo', FULL, (t) => ({ command: [goBuild(t, 'parent', { CGO_ENABLED: '0' }), fill()] }));

row('a child of a static program', FULL, () => ({
  command: [compile('matrix/programs/parent.c', ['-static', '-DSTATIC']), fill()],
}));

row('a child of a musl program that clears its environment', FULL, (t) => ({
  command: [
    compile('matrix/programs/parent.c', [], tool(t, 'musl-gcc')),
    fill(),
    ...['LD_LIBRARY_PATH', 'VGPU_SIM_STATE', 'VGPU_HOME'],
  ],
}));

/** The sanitizers find fault with the simulator, as they do with the driver. The shim is given no such excuse. */
const env = {
  LSAN_OPTIONS: `print_suppressions=0 suppressions=${join(scratch, 'leaks')}`,
  TSAN_OPTIONS: `atexit_sleep_ms=0 suppressions=${join(scratch, 'races')}`,
};
writeFileSync(join(scratch, 'leaks'), 'leak:libcuda.so\n');
writeFileSync(join(scratch, 'races'), 'called_from_lib:libcuda.so\ncalled_from_lib:libnvidia-ml.so\n');

for (const sanitizer of ['address', 'thread', 'leak', 'undefined']) {
  const flag = `-fsanitize=${sanitizer}`;
  row(`a build with ${flag}`, FULL, () => ({ command: [fill(flag)], env }));
  if (sanitizer !== 'address' && sanitizer !== 'thread') continue;
  row(`a build with ${flag}, linked to the driver`, FULL, () => ({ command: [fill(flag, ...LINKED)], env }));
  row(`a build with ${flag}, and its runtime linked statically`, FULL, () => ({
    command: [fill(flag, `-static-lib${sanitizer[0]}san`)],
    env,
  }));
}

const byClang = (t: TestContext, sanitizer: string) =>
  compile('matrix/programs/fill.c', ['-g', '-w', '-pthread', `-fsanitize=${sanitizer}`], tool(t, 'clang-14'));

for (const sanitizer of ['address', 'thread', 'memory']) {
  row(`a build by Clang with -fsanitize=${sanitizer}`, FULL, (t) => ({ command: [byClang(t, sanitizer)], env }));
}

row('MemorySanitizer, on a program with a fault', { gives: { stdout: 'use-of-uninit\n' }, fills: false }, (t) => ({
  command: ['sh', '-c', '"$0" fault 2>&1 | grep -om1 use-of-uninit', byClang(t, 'memory')],
}));

row(
  'AddressSanitizer, on a program with a fault',
  { gives: { stdout: 'heap-buffer-overflow\n' }, fills: false },
  () => ({
    command: ['sh', '-c', '"$0" fault 2>&1 | grep -om1 heap-buffer-overflow', fill('-fsanitize=address')],
  }),
);

row('Python with AddressSanitizer preloaded', FULL, (t) => ({
  command: python(t),
  env: { LD_PRELOAD: installed(t, 'libasan.so'), ASAN_OPTIONS: 'detect_leaks=0' },
}));

for (const name of ['libjemalloc.so.2', 'libtcmalloc_minimal.so.4', 'libmimalloc.so.2', 'libeatmydata.so']) {
  row(`${name}, preloaded`, FULL, (t) => ({ command: [fill()], env: { LD_PRELOAD: installed(t, name) } }));
}

row('MangoHud’s dlsym, preloaded', FULL, (t) => ({
  command: python(t),
  env: { LD_PRELOAD: installed(t, 'mangohud/libMangoHud_dlsym.so') },
}));

row('a library opened with RTLD_DEEPBIND', FULL, (t) => ({ command: python(t, library()) }));

row('a library opened with RTLD_DEEPBIND, linked to the driver', FULL, (t) => ({
  command: python(t, library(...LINKED, '-Wl,-z,now')),
}));

row('gdb, stopping at a breakpoint', FULL, (t) => ({
  command: [
    ...[tool(t, 'gdb'), '-nx', '-batch-silent', '-return-child-result'],
    ...['break fill', 'run', 'backtrace', 'continue'].flatMap((command) => ['-ex', command]),
    fill(),
  ],
}));
