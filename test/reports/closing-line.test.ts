// After a refusal, `run` ends with one line that says whose limit it met, and who held the memory.
import { chmodSync, readdirSync, readFileSync, readlinkSync, writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { bash, bin, execute, launch, OOM, vgpu } from '../cli/helpers';
import { eventually, GiB, granted, type Machine, pidNamespace, processStatus, simulated } from '../support';
import { deleteFolders, openRun } from './support';

function refusalFiles(m: Machine): string[] {
  return readdirSync(m.home, { recursive: true, encoding: 'utf8' }).filter((file) => file.endsWith('.refusal'));
}

function watcherOf(file: string): number {
  const holdsFile = (pid: string) => {
    try {
      return readdirSync(`/proc/${pid}/fd`).some((fd) => readlinkSync(`/proc/${pid}/fd/${fd}`) === file);
    } catch {
      return false;
    }
  };
  return Number(readdirSync('/proc').find((pid) => /^\d/.test(pid) && holdsFile(pid)));
}

const inner = (options: string) => `-- ${bin} run ${options}`;

test.for([
  ['--group team', 0],
  ['--group team --report /dev/null', 0],
  ['--group team --chart /dev/null', 0],
  ['--group team --strict', 1],
  [`--group team ${inner('--memory 8g')}`, 0],
  [`--group team ${inner('--report /dev/null')}`, 0],
  [`--group team --report /dev/null ${inner('--memory 8g')}`, 0],
  [`--group team --strict ${inner('--strict')}`, 1],
] as const)('run %s says once whose limit was met', async ([options, code], t) => {
  const m = simulated(t);
  await m.cli('set-limit', '3g', '--group', 'team');
  const neighbour = await m.start({ VGPU_GROUP: 'team' });
  await granted(neighbour.cuda.alloc(2 * GiB));
  const run = await openRun(t, m, options);
  const { cuda, agent } = await m.start(run.env);
  for (const bytes of [GiB, 2 * GiB]) expect((await cuda.alloc(bytes)).status).toBe(OOM);
  const heldMib = (await m.used()) / 2 ** 20;
  await neighbour.agent.stop();
  await agent.stop();
  expect(await run.finish()).toBe(code);

  const lines = run
    .output()
    .split('\n')
    .filter((line) => line.includes(`(${neighbour.agent.pid})`));
  expect(lines).toHaveLength(1);
  const plain = `2048 MiB .*group team uses ${heldMib} of its 3072 MiB`;
  expect(lines[0]).toMatch(
    new RegExp(`^vgpu-ctl: .*(${plain}|2 GiB with ${(heldMib / 1024).toFixed(2)} GiB of group team's 3 GiB)`),
  );
  expect(refusalFiles(m)).toEqual([]);
});

test('the command keeps its PID and gets no child, and the watcher holds nothing else of its', async (t) => {
  const m = simulated(t);
  const run = await openRun(t, m, '--memory 1g');
  expect(readFileSync(`/proc/${run.pid}/comm`, 'utf8')).toBe('sh\n');
  expect(readFileSync(`/proc/${run.pid}/task/${run.pid}/children`, 'utf8')).toBe('');
  const watcher = watcherOf(run.env.VGPU_LAST_REFUSAL!);
  expect(readdirSync(`/proc/${watcher}/fd`)).toHaveLength(3);
  expect(readlinkSync(`/proc/${watcher}/fd/2`)).toBe(readlinkSync(`/proc/${run.pid}/fd/2`));
  expect(readlinkSync(`/proc/${watcher}/cwd`)).toBe('/');
  expect(processStatus(watcher, 'NSsid')).not.toBe(processStatus(run.pid, 'NSsid'));
  expect(readFileSync(`/proc/${watcher}/cmdline`, 'utf8')).toMatch(/^vgpu-watcher\0+$/);
  expect(readFileSync(`/proc/${watcher}/maps`, 'utf8')).not.toContain('libvgpu');
  const said = run.output();
  expect(await run.finish()).toBe(0);
  expect(run.output()).toBe(said);
  expect(refusalFiles(m)).toEqual([]);
});

test.for([
  ['open descriptors', '$L ls /proc/self/fd 3</dev/null 9</dev/null 42</dev/null'],
  ['closed descriptors', `$L sh -c 'test -e /proc/$$/fd/0 || test -e /proc/$$/fd/1' <&- >&-; echo $?`],
  ['signals', `trap '' HUP CHLD; $L grep -E 'SigIgn|SigBlk|SigPnd|ShdPnd' /proc/self/status`],
  [
    'a pipe that it closes early',
    `mkfifo fifo; $L sh -c 'exec >&-; read -r _ <fifo' | { cat; echo ended; : >fifo; }; rm fifo`,
  ],
] as const)('a watched command is like one under `run` alone in %s', async ([, script], t) => {
  const m = simulated(t);
  const alone = await bash(m, script.replace('$L', '"$vgpu" run'));
  expect(alone.stdout).not.toBe('');
  expect(await bash(m, script.replace('$L', '"$vgpu" run --group g --memory 1g'))).toEqual(alone);
});

test('the line comes when the whole process group is killed, and as text', async (t) => {
  const m = simulated(t);
  const run = await openRun(t, m, '--memory 1g');
  writeFileSync(run.env.VGPU_LAST_REFUSAL!, Buffer.from(`a\x1b[2J\n\x9b%s${'z'.repeat(5000)}`, 'latin1'));
  process.kill(-run.pid, 'SIGKILL');
  await run.finish();
  expect(run.output()).toMatch(/\nvgpu-ctl: .* a\\x1b\[2J\\x0a\\x9b%sz{503}\n$/);
});

test('the file of a watcher that was killed is swept', async (t) => {
  const m = simulated(t);
  const run = await openRun(t, m, '--memory 1g');
  process.kill(watcherOf(run.env.VGPU_LAST_REFUSAL!), 'SIGKILL');
  await run.finish();
  expect(refusalFiles(m)).toHaveLength(1);
  await vgpu(m, 'run --memory 1g true');
  expect(refusalFiles(m)).toEqual([]);
});

test('there is no watcher without a limit, nor where the command would adopt it', async (t) => {
  const m = simulated(t);
  const probe = ['sh', '-c', 'read -r all </proc/$$/task/$$/children; echo "[$all$VGPU_LAST_REFUSAL]"'];
  const subreaper =
    'import ctypes, os, sys; ctypes.CDLL(None).prctl(36, 1, 0, 0, 0); os.execv(sys.argv[1], sys.argv[1:])';
  expect((await vgpu(m, ['run', ...probe])).stdout).toBe('[]\n');
  for (const [file, ...args] of [
    ['python3', '-c', subreaper],
    [...pidNamespace(t), '--mount-proc'],
  ]) {
    const { stdout } = await execute(file!, [...args, bin, 'run', '--memory', '1g', ...probe], m.bareEnv());
    expect(stdout).toBe('[]\n');
  }
  expect(refusalFiles(m)).toEqual([]);
});

test("root's job gets its line after a change of user", async (t) => {
  t.skip(process.geteuid!() !== 0, 'needs root');
  const m = simulated(t);
  chmodSync(m.home, 0o755);
  const program = await launch(m, '--memory 1g');
  expect((await program.agent.call('setuid', 65_534)).status).toBe(0);
  expect((await program.cuda.alloc(GiB)).status).toBe(OOM);
  await program.agent.stop();
  await eventually(program.stderr).toMatch(/vgpu-ctl: the last refusal was of 1024 MiB/);
});

test('the line comes after the user’s folder was deleted', async (t) => {
  const m = simulated(t);
  const program = await launch(m, '--memory 1g');
  deleteFolders(m);
  expect((await program.cuda.alloc(GiB)).status).toBe(OOM);
  await program.agent.stop();
  await eventually(program.stderr).toMatch(/vgpu-ctl: the last refusal was of 1024 MiB/);
  expect(refusalFiles(m)).toEqual([]);
});

test('zombies do not pile up under a PID 1 that reaps no orphans', async (t) => {
  const m = simulated(t);
  const init = `import subprocess, sys
for _ in range(7): subprocess.run([sys.argv[1], 'run', '--memory', '1g', 'true'], check=True, capture_output=True)
print(len(open('/proc/1/task/1/children').read().split()))`;
  const [file, ...args] = [...pidNamespace(t), '--mount-proc', 'python3', '-c', init, bin];
  expect((await execute(file!, args, m.bareEnv())).stdout).toMatch(/^[45]\n$/);
});
