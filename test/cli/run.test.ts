import { cpSync, existsSync, mkdirSync, readFileSync, rmSync, symlinkSync } from 'node:fs';
import { join, relative } from 'node:path';
import { expect, test } from 'vitest';
import { nativeRoot, packageRoot } from '../../lib/core/paths';
import { eventually, GiB, limited, MiB, shim, simulated } from '../support';
import {
  background,
  bash,
  bin,
  execute,
  expectLimit,
  hamiPod,
  json,
  launch,
  OOM,
  stateFiles,
  TWO_CARDS,
  vgpu,
} from './helpers';

const groupOf = (stderr: string) => /running in group (private-\d+)/.exec(stderr)![1]!;

test('--memory makes a private group, which set-limit resizes and a later command sweeps', async (t) => {
  const m = simulated(t);
  const [a, b] = [await launch(m, '--memory 1g'), await launch(m, '--memory 2g')];
  await expectLimit(m, a, GiB);
  await m.cli('set-limit', '3g', '--group', groupOf(a.stderr()));
  await expectLimit(m, a, 3 * GiB);
  await expectLimit(m, b, 2 * GiB);

  await a.agent.stop();
  expect((await m.status()).name).toBe(groupOf(b.stderr()));
  await b.agent.kill();
  await m.cli('run', 'true');
  expect(stateFiles(m)).toEqual([]);
});

test('a private group is kept, and can be raised, before its command has touched the GPU', async (t) => {
  const m = simulated(t);
  const program = m.bare({}, { wrapper: [bin, 'run', '--memory', '1g'] });
  await program.agent.call('getpid');
  const { stdout } = await vgpu(m, `set-limit 2g --group ${(await m.status()).name}`);
  expect(stdout).toMatch(/2 GiB \(set-limit\).*\nReached no running process/);
  await program.cuda.start();
  await expectLimit(m, program, 2 * GiB);
});

test("a private group's limit outlives its ledger", async (t) => {
  const m = simulated(t);
  const program = m.bare({ CUDA_DEVICE_MEMORY_LIMIT_0: '8g' }, { wrapper: [bin, 'run', '--memory', '1g'] });
  await program.agent.call('getpid');
  rmSync(m.ledgers()[0]!);
  await program.cuda.start();
  await expectLimit(m, program, GiB);
});

test('a private group is kept while a member outlives its command', async (t) => {
  const m = simulated(t);
  const command = background(
    t,
    bin,
    ['run', '--memory', '1g', 'sh', '-c', 'echo "<$VGPU_RUN>"; read -r _'],
    m.bareEnv(),
  );
  await command.says(/<.+>/);
  const member = await m.start({ VGPU_RUN: /<(.+)>/.exec(command.output())![1] });
  command.child.stdin.end();
  await command.ended;
  expect((await m.status()).processes).toHaveLength(1);
  await expectLimit(m, member, GiB);
  await member.agent.stop();
  expect((await json(m, 'status')).groups).toEqual([]);
});

test('--memory lowers what each card inherits, and never raises it', async (t) => {
  const m = simulated(t, TWO_CARDS);
  const inherited = { CUDA_DEVICE_MEMORY_LIMIT_0: '8g', CUDA_DEVICE_MEMORY_LIMIT_1: '1g' };
  const first = await launch(m, '--memory 2g', inherited);
  await expectLimit(m, first, 2 * GiB);
  expect(first.stderr()).toContain('card 1 stays at its lower memory limit of 1 GiB');
  await expectLimit(m, await launch(m, '--memory 2g', { ...inherited, CUDA_VISIBLE_DEVICES: '1' }), GiB);
});

test("inside a pod, the pod's limit holds, and run says so", async (t) => {
  const m = simulated(t);
  const env = { ...hamiPod(m, 'lab', 'train', 'aaaa-1').env, LD_PRELOAD: shim };
  const program = await launch(m, '--memory 20GiB --group elsewhere', env);
  await expectLimit(m, program, GiB);
  expect(program.stderr()).toMatch(/lower memory limit of 1 GiB \(group pod, from environment\)/);
  await expectLimit(m, await m.start(env), GiB - m.context);
});

test('inside an idle pod, --memory holds its own processes and not the pod', async (t) => {
  const m = simulated(t);
  const env = { ...hamiPod(m, 'lab', 'train', 'aaaa-1').env, CUDA_DEVICE_MEMORY_LIMIT_0: '4g', LD_PRELOAD: shim };
  await expectLimit(m, await launch(m, '--memory 1g', env), GiB);
  await expectLimit(m, await m.start(env), 4 * GiB - m.context);
});

test('under another run it stays inside that group', async (t) => {
  const m = simulated(t);
  await expectLimit(m, await launch(m, `--memory 2g -- ${bin} run --memory 1g`), GiB);
  await expectLimit(m, await launch(m, `--memory 2g -- ${bin} run --memory 8g`), 2 * GiB);
  await expectLimit(m, await launch(m, `--memory 4g -- ${bin} run --memory 1g -- ${bin} run --memory 2g`), GiB);
});

test('--compute is a strict cap, whatever policy is inherited', async (t) => {
  const m = simulated(t);
  await launch(m, '--compute 25 --group g', { CUDA_DEVICE_SM_LIMIT_0: '10', GPU_CORE_UTILIZATION_POLICY: 'disable' });
  const { cards } = await m.status();
  expect(cards[0]).toMatchObject({ computeLimitPercent: 25, computeStrict: true });
});

test('--report counts this run alone, in a group that it shares; --strict fails on a refusal', async (t) => {
  const m = simulated(t);
  const path = join(m.home, 'report.json');
  await m.cli('set-limit', '4g');
  const neighbour = await launch(m);
  await neighbour.cuda.alloc(2 * GiB);
  await neighbour.cuda.alloc(8 * GiB);

  const clean = await launch(m, `--strict --report ${path}`);
  await clean.cuda.free((await clean.cuda.alloc(GiB)).value);
  expect((await clean.agent.stop()).code).toBe(0);
  expect(JSON.parse(readFileSync(path, 'utf8'))).toMatchObject({
    exitCode: 0,
    sawGpu: true,
    refusals: 0,
    cards: [{ peakBytes: GiB + m.context, memoryLimitBytes: 4 * GiB }],
  });

  const greedy = await launch(m, `--strict --report ${path}`);
  expect((await greedy.cuda.alloc(2 * GiB)).status).toBe(OOM);
  expect((await greedy.agent.stop()).code).toBe(1);
  expect(greedy.stderr()).toContain('--strict: the limit of 4 GiB refused 1 allocation');
  expect(JSON.parse(readFileSync(path, 'utf8'))).toMatchObject({ refusals: 1, cards: [{ peakBytes: m.context }] });
  expect(stateFiles(m).filter((file) => file.includes('report-'))).toEqual([]);
});

test('a report covers jobs that run one after the other, nested runs, and a command that was killed', async (t) => {
  const m = simulated(t);
  const [outer, inner] = [join(m.home, 'outer.json'), join(m.home, 'inner.json')];
  const script = `env -0 >"$0"; echo ready; read -r _; kill -KILL $$`;
  const args = [
    'run',
    '--report',
    outer,
    bin,
    'run',
    '--memory',
    '4g',
    '--report',
    inner,
    'sh',
    '-c',
    script,
    join(m.home, 'env'),
  ];
  const command = background(t, bin, args, m.bareEnv());
  await command.says('ready');
  const entries = readFileSync(join(m.home, 'env'), 'utf8').split('\0');
  const env = Object.fromEntries(entries.flatMap((entry) => (entry ? [/^([^=]*)=(.*)$/s.exec(entry)!.slice(1)] : [])));
  for (const bytes of [2 * GiB, 100 * MiB]) {
    const { cuda, agent } = await m.start(env);
    await cuda.alloc(bytes);
    await agent.stop();
  }
  command.child.stdin.end();
  expect(await command.ended).toEqual({ code: null, signal: 'SIGKILL' });
  for (const path of [outer, inner]) {
    expect(JSON.parse(readFileSync(path, 'utf8'))).toMatchObject({
      signal: 'SIGKILL',
      cards: [{ peakBytes: await m.peak() }],
    });
  }
  expect(stateFiles(m)).toEqual([]);
});

test("--strict fails a run that never reached the GPU, but keeps a failing command's own status", async (t) => {
  const m = simulated(t);
  expect(await vgpu(m, 'run --strict true')).toMatchObject({ code: 1, stderr: expect.stringContaining('never saw') });
  expect((await vgpu(m, ['run', '--strict', 'sh', '-c', 'exit 7'])).code).toBe(7);
  await bash(m, '"$vgpu" run --report - echo first >out');
  expect(readFileSync(join(m.home, 'out'), 'utf8')).toMatch(/^first\n\{[\s\S]*"sawGpu": false/);
});

test.for(['VGPU_HOME', 'VGPU_LEDGER'])(
  'a relative %s keeps its limit in a command that changes folder',
  async (name, t) => {
    const m = simulated(t);
    const env = { [name]: name === 'VGPU_HOME' ? '.' : 'job.ledger' };
    expect((await vgpu(m, 'set-limit 1g', env)).code).toBe(0);
    mkdirSync(join(m.home, 'elsewhere'));
    const program = m.bare(env, { wrapper: ['env', '-C', m.home, bin, 'run', 'env', '-C', 'elsewhere'] });
    await program.cuda.start();
    await expectLimit(m, program, GiB);
  },
);

test('a run whose very context was refused did reach the GPU', async (t) => {
  const m = simulated(t);
  const program = m.bare({}, { wrapper: [bin, 'run', '--memory', 'deny', '--strict'] });
  await expect(program.cuda.start()).rejects.toThrow();
  expect((await program.agent.stop()).code).toBe(1);
  expect(program.stderr()).toMatch(/--strict: the limit .*refused 1 allocation/);
});

test('it names a setting that would lose the limit', async (t) => {
  const m = simulated(t);
  expect((await vgpu(m, 'run true', { CUDA_DISABLE_CONTROL: 'true' })).stderr).toContain('nothing is limited');
  const { code, stderr } = await vgpu(m, 'run touch started', limited('lots'));
  expect({ code, started: existsSync(join(m.home, 'started')) }).toEqual({ code: 1, started: false });
  expect(stderr).toContain("CUDA_DEVICE_MEMORY_LIMIT: 'lots'");
});

test('env puts a shell under the limit, and twice is the same as once', async (t) => {
  const m = simulated(t);
  const once = 'eval "$("$vgpu" env --group g --memory 1g)"';
  const wrapper = ['sh', '-c', `vgpu=$0; ${once}; ${once}; echo "$LD_PRELOAD" >&2; exec "$@"`, bin];
  const program = m.bare({}, { wrapper });
  await program.cuda.start();
  await expectLimit(m, program, GiB);
  await eventually(program.stderr).toMatch(new RegExp(`^${shim}$`, 'm'));
  expect((await m.status()).name).toBe('g');
  expect(await m.cli('env', '--plain')).toBe(`LD_PRELOAD=${shim}\n`);
});

test("it works from a folder with a space, a colon and a quote, through npm's link", async (t) => {
  const m = simulated(t);
  const root = join(m.home, "it's my: földer");
  for (const part of ['bin', 'dist', 'package.json', 'build/Release/vgpu.node', relative(packageRoot, nativeRoot)]) {
    cpSync(join(packageRoot, part), join(root, part), { recursive: true });
  }
  symlinkSync(join(packageRoot, 'node_modules'), join(root, 'node_modules'));
  const link = join(m.home, '.bin', 'vgpu-ctl');
  mkdirSync(join(m.home, '.bin'));
  symlinkSync(`../${relative(m.home, root)}/bin/vgpu-ctl`, link);

  const program = m.bare({}, { wrapper: [link, 'run', '--strict', '--memory', '1g'] });
  await program.cuda.start();
  await expectLimit(m, program, GiB);
  const { stdout } = await execute(link, ['path'], m.bareEnv());
  await expectLimit(m, await m.start({ LD_PRELOAD: stdout.trim(), ...limited('2g') }), 2 * GiB);
});
