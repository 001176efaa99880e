// Machines and programs that are not laid out in the plainest way.
import { execFileSync } from 'node:child_process';
import { chmodSync, cpSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, type TestContext, test } from 'vitest';
import { compile, SHARED } from '../exec/fixtures';
import {
  eventually,
  expectRefusalToStart,
  expectRoom,
  expectShown,
  expectTrueUse,
  GiB,
  granted,
  limited,
  loadBallast,
  type Machine,
  MiB,
  native,
  needsPlainProcess,
  shim,
  simulated,
  wrapper,
} from '../support';

function library(t: TestContext, m: Machine, name: string, source: string): string {
  needsPlainProcess(t);
  const folder = join(m.home, 'libraries');
  mkdirSync(folder);
  writeFileSync(join(folder, 'source.c'), `#include <dlfcn.h>\n${source}`);
  cpSync(compile(join(folder, 'source.c'), [...SHARED, `-Wl,-soname,${name}`]), join(folder, name));
  return folder;
}

test('a neighbour that starts with us and allocates alike is not taken for us', async (t) => {
  const m = simulated(t, { nvmlPids: 'host', contextMs: 300 });
  const a = m.spawn({ ...limited(2 * GiB), VGPU_GROUP: 'a' }),
    b = m.bare();
  await Promise.all([a.cuda.call('cuInit', 0), b.cuda.call('cuInit', 0)]);
  await a.cuda.totalMemory();
  await Promise.all([a.cuda.start(), b.cuda.start()]);
  await m.tick(a);
  await granted(a.cuda.alloc(256 * MiB));
  await granted(b.cuda.alloc(256 * MiB));
  await loadBallast(a, 30 * MiB); // a kernel is loaded lazily
  await m.tick(a);
  await granted(b.cuda.alloc(4 * GiB));
  await m.tick(a);
  const first = (await a.cuda.alloc(64 * MiB)).status;
  await b.agent.stop();
  await m.tick(a);
  expect([first, (await a.cuda.alloc(64 * MiB)).status]).toEqual([0, 0]);
});

test('where the kernel calls itself gVisor, no listed figure is believed, whatever its PID', async (t) => {
  const m = simulated(t, { nvmlPids: 'sandbox', sandboxPid: 4_100_000 });
  const uname = `#include <string.h>
    #include <sys/utsname.h>
    int uname(struct utsname *name) { return strcpy(name->version, "#1 SMP Sun Jan 10 15:06:54 PST 2016"), 0; }`;
  const preload = `${shim}:${join(library(t, m, 'libuname.so', uname), 'libuname.so')}`;
  const { cuda } = await m.start({ ...limited(m.limit()), LD_PRELOAD: preload });
  await granted(cuda.alloc(256 * MiB));
  await granted((await m.start({ LD_PRELOAD: undefined })).cuda.alloc(4 * GiB));
  await expectShown(m, cuda, m.limit(256 * MiB));
});

test('overhead is measured once NVML answers again', async (t) => {
  const m = simulated(t, { nvml: 'failing', nvmlPids: 'own' });
  const p = await m.start(4 * GiB);
  m.sim.set({ nvml: 'ok' });
  await loadBallast(p, 600 * MiB);
  await expectTrueUse(m, p.cuda);
});

test('the application’s shutdown is the last', async (t) => {
  const m = simulated(t);
  const p = m.spawn();
  await p.nvml.memory();
  expect(await p.nvml.call('nvmlShutdown')).toBe(0);
  expect(m.sim.truth().cards[0]!.nvmlOpen).toBe(false);
});

test('a home that this user cannot enter does not stop CUDA', async (t) => {
  const m = simulated(t);
  const asUser = wrapper(t, 'setpriv', '--reuid=1001', '--regid=1001', '--clear-groups');
  const folder = join(m.home, 'native');
  cpSync(native, folder, { recursive: true });
  mkdirSync(join(m.home, 'config'), 0o700); // under VGPU_HOME this stands for ~/.config/vgpu
  chmodSync(m.home, 0o1777);
  const env = {
    ...limited(m.limit()),
    LD_PRELOAD: join(folder, 'libvgpu.so'),
    LD_LIBRARY_PATH: join(folder, 'simulator'),
  };
  const { cuda } = await m.start(env, { wrapper: asUser, program: join(folder, 'repros', 'agent') });
  await expectRoom(cuda, GiB);
});

test.for(['VGPU_LEDGER', 'CUDA_DEVICE_MEMORY_SHARED_CACHE', 'VGPU_HOME'])(
  'a relative %s, which would name another quota after a change of folder, is refused',
  async (name, t) => {
    await expectRefusalToStart(simulated(t).spawn({ ...limited('2g'), [name]: 'job' }), name, 'relative');
  },
);

test('a hook that stands in for a library’s own lazy stub loads the driver, as the stub would', async (t) => {
  const m = simulated(t);
  const stub = 'int cuInit(unsigned f) { return ((int (*)(unsigned))dlsym(dlopen("libcuda.so.1", 2), "cuInit"))(f); }';
  const folder = library(t, m, 'libstub.so', stub);
  writeFileSync(join(folder, 'main.c'), 'int cuInit(unsigned); int main(void) { return cuInit(0) != 0; }');
  const main = compile(join(folder, 'main.c'), [join(folder, 'libstub.so'), `-Wl,-rpath,${folder}`]);
  expect(() => execFileSync(main, { env: m.env(m.limit()) })).not.toThrow();
});

test.for(['dlsym', 'cuGetProcAddress_v2'] as const)(
  'behind a libcuda.so.1 that only forwards, %s is limited',
  async (route, t) => {
    t.skip(process.arch !== 'x64', 'the forwarder is x86-64 assembly');
    const m = simulated(t);
    const real = join(native, 'simulator', 'libcuda.so.1');
    const names = execFileSync('nm', ['-D', '--defined-only', real], { encoding: 'utf8' }).match(/\bcu[A-Z]\w+/g)!;
    const jumps = names.map(
      (n) =>
        `__attribute__((used)) static void *p_${n}; __asm__(".text; .globl ${n}; .type ${n},@function; ${n}: jmp *p_${n}(%rip)");`,
    );
    const finds = names.map((n) => `p_${n} = dlsym(inner, "${n}");`).join('');
    const start = `__attribute__((constructor)) static void start(void) { void *inner = dlopen("${real}", 2); ${finds} }`;
    const folder = library(t, m, 'libcuda.so.1', [...jumps, start].join('\n'));
    const env = { ...limited(m.limit()), LD_LIBRARY_PATH: `${folder}:${m.bareEnv().LD_LIBRARY_PATH}` };
    await expectRoom((await m.start(env, { route })).cuda, GiB);
  },
);

test('a page that the driver had kept does not rule us out', async (t) => {
  const m = simulated(t, { nvmlPids: 'host', contextMs: 300 });
  const a = m.spawn(2 * GiB),
    b = m.bare();
  await Promise.all([a.cuda.call('cuInit', 0), b.cuda.call('cuInit', 0)]);
  await a.cuda.totalMemory();
  await Promise.all([a.cuda.start(), b.cuda.start()]);
  const module = await loadBallast(a, 2 * MiB);
  await m.tick(a);
  await a.cuda.must('cuModuleUnload', module); // stands for a kept page being used again
  await granted(a.cuda.alloc(4096));
  await granted(b.cuda.alloc(4 * GiB));
  await m.tick(a);
  await m.tick(a);
  const first = (await a.cuda.alloc(64 * MiB)).status;
  await b.agent.stop();
  await m.tick(a);
  expect([first, (await a.cuda.alloc(64 * MiB)).status]).toEqual([0, 0]);
});

test('a sibling whose context was half made when ours was done is not left a suspect', async (t) => {
  const m = simulated(t, { nvmlPids: 'host', contextMs: 400 });
  const [early, late] = [m.spawn(4 * GiB), m.spawn(4 * GiB)];
  for (const { cuda } of [early, late]) await cuda.call('cuInit', 0);
  const delay = m.fault({ call: 'cuDevicePrimaryCtxRetain', pid: late.agent.pid, delayMs: 200 });
  const started = late.cuda.start();
  await eventually(() => delay().seen).toBe(1);
  await Promise.all([early.cuda.start(), started]);
  await granted(early.cuda.alloc(256 * MiB));
  await granted(late.cuda.alloc(128 * MiB));
  await Promise.all([m.tick(early), m.tick(late)]);
  await early.cuda.must('vgpuSimHiddenMemory', 0, 200 * MiB, 0);
  await expectTrueUse(m, early.cuda);
});

test('a process that has dropped root can still have a dead sibling’s memory', async (t) => {
  t.skip(process.getuid?.() !== 0, 'needs root');
  needsPlainProcess(t);
  const m = simulated(t);
  const [survivor, holder] = await m.pair();
  await granted(holder.cuda.alloc(800 * MiB));
  await m.tick(holder);
  expect((await survivor.agent.call('setuid', 1001)).status).toBe(0);
  await holder.agent.kill();
  await expectRoom(survivor.cuda, GiB + m.context);
});

test('vgpu.conf holds when the library is preloaded through a link', async (t) => {
  const m = simulated(t);
  const { folder, env } = m.install();
  writeFileSync(join(folder, 'vgpu.conf'), `CUDA_DEVICE_MEMORY_LIMIT=${m.limit()}\n`);
  symlinkSync(env.LD_PRELOAD!, join(m.home, 'libvgpu.so'));
  await expectRoom((await m.start({ LD_PRELOAD: join(m.home, 'libvgpu.so') })).cuda, GiB);
});

test.for(['VGPU_GROUP=a b', 'VGPU_LEDGER=job'])('%s in vgpu.conf is refused by its line', async (line, t) => {
  const m = simulated(t);
  const { folder, env } = m.install();
  writeFileSync(join(folder, 'vgpu.conf'), `# limits\n${line}\n`);
  await expectRefusalToStart(m.spawn(env), 'vgpu.conf line 2');
});
