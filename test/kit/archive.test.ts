// The kit as its user meets it: unpacked into a read-only folder with a space in its name, and run on the simulator
// by a user who is not root, with no Node or compiler on the PATH.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, existsSync, readdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { trySystem } from '../../lib/core/errors';
import { packageRoot } from '../../lib/core/paths';
import { processesWith } from '../../lib/harness/process-tree';
import { readProfile } from '../../lib/harness/simulator';
import { canPack } from '../ship/support/release';
import { run, SLOW, scratch, sharedFolder } from '../ship/support/tools';
import { MiB } from '../support/target';

const newFolder = scratch();
const openFolder = () => sharedFolder(newFolder());
const STAGES = ['probe', 'frameworks', 'graphics', 'scenarios', 'bench'];
const TOOLS = ['sh', 'cp', 'chmod', 'dirname', 'readlink', 'env', 'true'];
const AS_USER = process.getuid!() ? [] : ['/usr/bin/setpriv', '--reuid=65534', '--regid=65534', '--clear-groups'];
/** The first row is quick, and the others take 7 s each. */
const SLOW_BENCH = ['bench', '--simulate', '--rows', 'hold-linear,compute', '--wide'];

let archive: string;
let kit: string;
let PATH: string;

function start(args: string[], { out = join(openFolder(), 'my results'), env = {} } = {}) {
  const TMPDIR = openFolder();
  const [file, ...rest] = [...AS_USER, join(kit, 'run'), '--out', out, ...args];
  const child = spawn(file!, rest, { cwd: kit, env: { PATH, TMPDIR, HOME: '/nonexistent', ...env } });
  const said = { stdout: '', stderr: '' };
  for (const stream of ['stdout', 'stderr'] as const) child[stream].on('data', (text) => (said[stream] += text));
  const read = (name: string) => readFileSync(join(out, name), 'utf8');
  const commandOf = (pid: number) => trySystem(() => readFileSync(`/proc/${pid}/cmdline`, 'utf8')) ?? [];
  const processes = () => processesWith(TMPDIR).flatMap(commandOf);
  return {
    child,
    out,
    read,
    results: () => JSON.parse(read('results.json')),
    ended: once(child, 'close').then(([status]) => ({ status, ...said })),
    processes,
    leftovers: () => [...processes(), ...readdirSync(TMPDIR)],
  };
}

describe.skipIf(!canPack || process.arch !== 'x64')('the kit', { timeout: SLOW }, () => {
  beforeAll(async () => {
    archive = join(newFolder(), 'vgpu-kit.tar.xz');
    await run(['sh', join(packageRoot, 'scripts', 'kit.sh'), archive]);
    const parent = sharedFolder(join(openFolder(), 'a folder'), 0o755);
    await run(['tar', '-xpf', archive, '-C', parent]);
    kit = join(parent, 'vgpu-kit');
    await run(['chmod', '-R', 'a-w', kit]);
    PATH = openFolder();
    for (const tool of TOOLS)
      symlinkSync(['/usr/bin', '/bin'].map((bin) => join(bin, tool)).find(existsSync)!, join(PATH, tool));
  }, SLOW);
  afterAll(() => run(['chmod', '-R', 'u+w', kit]));

  test('is at most 55 MiB, and has the licences of what it carries', () => {
    expect(statSync(archive).size).toBeLessThanOrEqual(55 * MiB);
    const packages = readdirSync(join(kit, 'licences')).map((name) => name.replace(/-\d.*/, ''));
    expect(packages).toEqual(expect.arrayContaining(['nodejs', 'libglvnd', 'libvulkan-loader']));
  });

  test('runs every stage in order, with its own loaders, and then more shards into the same folder', async () => {
    const LD_LIBRARY_PATH = openFolder();
    for (const loader of ['libvulkan.so.1', 'libEGL.so.1']) writeFileSync(join(LD_LIBRARY_PATH, loader), '');
    const subset = ['--shards', 'arguments,footprint', '--rows', 'allocate-small,hold-managed', '--rounds', '1'];
    const whole = start([...STAGES.toReversed(), '--simulate', ...subset], { env: { LD_LIBRARY_PATH } });
    const { status, stdout, stderr } = await whole.ended;
    expect(status, stdout + stderr).toBe(0);
    expect(stdout.match(/^\w+(?=: up to)/gm)).toEqual(STAGES);
    expect(whole.leftovers()).toEqual([]);

    const files = readdirSync(whole.out).sort();
    expect(files).toEqual([
      'bench.json',
      'bench.md',
      'bench.svg',
      'log.txt',
      'profile.json',
      'results.json',
      'summary.md',
    ]);
    for (const name of files) expect(whole.read(name), name).not.toMatch(/GPU-[\da-f]{8}|vgpu-ship-/);
    for (const name of ['summary.md', 'bench.md', 'profile.json']) expect(whole.read(name), name).toMatch(/simulat/i);
    expect(whole.read('log.txt').match(/so the kit's is used/g)).toHaveLength(2);
    expect(readProfile(join(whole.out, 'profile.json')).cardBytes).toBe(readProfile('h100').cardBytes);

    const results = whole.results();
    const commit = expect.stringContaining((await run(['git', 'rev-parse', 'HEAD'], { cwd: packageRoot })).trim());
    expect(results).toMatchObject({ simulated: true, commit, managedOverasks: 0, machine: { ownFigures: true } });
    const verdicts = Object.values(results.stages).map(({ verdict }) => verdict);
    expect(verdicts).toEqual(['passed', 'not run', 'passed', 'passed in part', 'passed']);
    const { graphics, scenarios } = results.stages;
    const egl = (name: string) => graphics.checks.find((check) => check.name === `egl-${name}`).figures;
    expect(egl('with-cuda').chargedBytes).toBeGreaterThan(egl('with-cuda').textureBytes);
    expect(egl('alone')).toMatchObject({
      processBytes: egl('alone').textureBytes,
      chargedBytes: egl('alone').textureBytes,
    });
    expect(scenarios.checks.filter(({ outcome }) => outcome === 'passed').length).toBeGreaterThan(20);

    const again = await start(['scenarios', '--simulate', '--shards', 'footprint'], whole).ended;
    expect(again).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('already holds the results of footprint'),
    });
    const mixed = await start(['scenarios', '--simulate', '--profile', 'geforce'], whole).ended;
    expect(mixed).toMatchObject({ status: 2, stderr: expect.stringContaining('profile: h100') });
    expect(whole.results()).toEqual(results);

    expect(await start(['scenarios', '--simulate', '--shards', 'view'], whole).ended).toMatchObject({ status: 0 });
    const { stages } = whole.results();
    expect(stages.bench).toEqual(results.stages.bench);
    expect(stages.scenarios.checks.slice(0, scenarios.checks.length)).toEqual(scenarios.checks);
    expect(stages.scenarios.left).toEqual(scenarios.left.filter((shard) => shard !== 'view'));
  });

  test('cuts off a stage whose time has run out', async () => {
    const slow = start([...SLOW_BENCH, '--minutes', '0.2']);
    expect(await slow.ended).toMatchObject({ status: 3 });
    expect(slow.results().stages.bench).toMatchObject({
      verdict: 'cut off',
      cutOff: expect.stringContaining('ran out'),
    });
    expect(slow.leftovers()).toEqual([]);
  });

  test.for([
    ['SIGTERM', 143, 'stopped by SIGTERM'],
    ['SIGKILL', null, 'still running'],
  ] as const)('keeps what it had measured after %s, and leaves no process', async ([signal, status, why]) => {
    const slow = start(SLOW_BENCH);
    await vi.waitFor(() => expect(slow.results().stages.bench.checks).not.toEqual([]), 60_000);
    expect(await start(['probe', '--simulate'], slow).ended).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('another run is writing'),
    });
    slow.child.kill(signal);
    expect(await slow.ended).toMatchObject({ status });
    await vi.waitFor(() => expect(slow.processes().filter((each) => !each.includes('cleanup.js'))).toEqual([]), 30_000);
    // The cleaner still has some 3,400 files to remove, and on a busy disk each may wait for its blocks to be discarded.
    await vi.waitFor(() => expect(slow.leftovers()).toEqual([]), { timeout: SLOW / 2, interval: 200 });
    expect(slow.results().stages.bench).toMatchObject({ verdict: 'cut off', cutOff: expect.stringContaining(why) });
    expect(JSON.parse(slow.read('bench.json')).rows[0].id).toBe('hold-linear');
  });

  test.for([
    ['', 1, "An NVIDIA GPU can't be used"],
    ['probes', 2, 'Allowed choices are probe, frameworks'],
    ['--shards nothing', 2, "no shard 'nothing'"],
    ['probe --shards view', 2, 'is for the scenarios stage'],
    ['--simulate --rows nothing', 2, 'no row "nothing"'],
    ['--minutes soon', 2, '--minutes must be'],
    ['--out /proc/results', 2, 'not a folder that can be written'],
  ] as const)("'run %s' ends with %i, and no results", async ([args, status, message]) => {
    // A real card, if there is one, is hidden.
    const { ended, out, leftovers } = start(args.match(/\S+/g) ?? [], { env: { CUDA_VISIBLE_DEVICES: '' } });
    expect(await ended).toMatchObject({ status, stdout: '', stderr: expect.stringContaining(message) });
    expect([existsSync(join(out, 'results.json')), leftovers()]).toEqual([false, []]);
  });

  test('does not take the simulator for a GPU', async () => {
    const VGPU_SIM_STATE = join(openFolder(), 'state');
    const LD_LIBRARY_PATH = join(kit, 'package/prebuilds/linux-x64/simulator');
    const { status, stderr } = await start([], { env: { VGPU_SIM_STATE, LD_LIBRARY_PATH } }).ended;
    expect([status, stderr]).toEqual([2, expect.stringContaining('the driver here is the simulator')]);
  });

  test.for(['notes.txt', 'bench.json', 'results.json'])(
    "leaves a folder that holds another's %s alone",
    async (name) => {
      const out = openFolder();
      writeFileSync(join(out, name), '{}');
      chmodSync(join(out, name), 0o666);
      const { ended, read } = start(['--simulate'], { out });
      expect(await ended).toMatchObject({ status: 2, stderr: expect.stringContaining('new or empty folder') });
      expect([readdirSync(out), read(name)]).toEqual([[name], '{}']);
    },
  );
});
