import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { describe, expect, test, vi } from 'vitest';
import { shimPath } from '../../lib/core/paths';
import { classify, findSigns } from '../../lib/diagnostics/repro/classify';
import { bin, workbench } from './workbench';

const bench = workbench();
const ending = bench.compile('ending.c', 'ending');

function repro(options: string, command: string[], env = {}) {
  return bench.cli(['repro', 'command', '--simulate', ...options.split(' '), '--', ...command], env);
}

const outcomes = (result) => result.json.runs.map((run) => run.outcome);
const isAlive = (pid) => existsSync(`/proc/${pid}`) && !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, 'utf8'));

/** As Isaac Sim's python.sh does, it drops LD_PRELOAD and turns every failure into status 1. */
const launcher = [
  'bash',
  '-c',
  'LD_PRELOAD= "$@" || { echo "There was an error running python"; exit 1; }',
  'python.sh',
];

describe.each([
  ['directly', []],
  ['behind a launcher that exits with 1', launcher],
])('a program run %s', (_, prefix) => {
  test.each([
    ['allocate 16', 'clean', 'clean'],
    ['allocate 4096', 'quota-refusal', 'clean'],
    ['allocate-silently 4096', 'quota-refusal', 'clean'],
    ['allocate-unchecked 4096', 'quota-refusal', 'clean'],
    ['allocate-or-less 4096', 'clean', 'clean'],
    ['double-free', 'heap-corruption', 'heap-corruption'],
    ['double-free-small', 'heap-corruption', 'heap-corruption'],
    ['segfault', 'segfault', 'segfault'],
  ])('%s is %s with the shim and %s without', (how, withShim, withoutShim) => {
    const result = repro('--runs 1 --memory 2GiB --json', [...prefix, ending, ...how.split(' ')], { LC_ALL: 'C' });
    expect(outcomes(result)).toEqual([withShim, withoutShim]);
    expect(result.status).toBe(withShim === 'clean' ? 0 : 1);
  });

  test("the driver's own out of memory is not blamed on the quota", () => {
    const result = repro('--runs 1 --json', [...prefix, ending, 'allocate', '99999']);
    expect(outcomes(result)).toEqual(['driver-out-of-memory', 'driver-out-of-memory']);
    expect(result.json.runs[0].evidence).toContain('the driver refused 1 allocation');
  });

  test('a hang is ended', () => {
    expect(outcomes(repro('--runs 1 --timeout 0.3 --json', [...prefix, ending, 'hang']))).toEqual(['hang', 'hang']);
  });
});

test('an abort shows even where a pipeline gives status 0, and a plain failure is no known cause', () => {
  expect(outcomes(repro('--runs 1 --json', ['sh', '-c', `${ending} double-free 2>&1 | cat`]))[0]).toBe(
    'heap-corruption',
  );
  expect(repro('--runs 1 --json', ['false']).json.runs[0]).toMatchObject({
    outcome: 'other',
    evidence: 'it exited with status 1',
  });
});

test('a crash on being stopped does not hide a hang', () => {
  const result = repro('--runs 1 --timeout 0.5 --json', [
    'sh',
    '-c',
    `trap '${ending} double-free' TERM; ${ending} hang`,
  ]);
  expect(outcomes(result)).toEqual(['hang', 'hang']);
});

test('runs alternate, keep other preloads, and leave nothing behind when all are clean', () => {
  const seen = join(bench.folder(), 'seen');
  const result = repro('--runs 2 --json', ['sh', '-c', `echo "$LD_PRELOAD" >> ${seen}`], {
    LD_PRELOAD: `libm.so.6:${shimPath}`,
  });
  const preloads = readFileSync(seen, 'utf8').trim().split('\n');
  expect(preloads).toEqual([`libm.so.6:${shimPath}`, 'libm.so.6', 'libm.so.6', `libm.so.6:${shimPath}`]);
  expect(result.json).toMatchObject({
    simulated: true,
    logFolder: null,
    proof: null,
    notes: [expect.stringContaining('No process used a GPU')],
  });
  expect(readdirSync(result.cwd)).toEqual([]);
});

test("nothing leaves a container's limit unless it is told to", () => {
  const pod = { ...bench.asReal(), LD_PRELOAD: shimPath, CUDA_DEVICE_MEMORY_LIMIT: '1g' };
  const command = ['--runs', '1', '--json', ending, 'allocate', '2048'];
  for (const words of [['command', ...command], ['churn'], ['optix', '--shim', shimPath]]) {
    expect(bench.cli(['repro', ...words], pod)).toMatchObject({
      status: 1,
      stdout: '',
      stderr: expect.stringContaining('would be outside the limit'),
    });
  }
  expect(outcomes(bench.cli(['repro', 'command', '--leave-limit', ...command], pod))).toEqual([
    'quota-refusal',
    'clean',
  ]);
});

test('a crash in 1 run of 4 on both sides is not the shim, and takes 11 clean runs to rule out', () => {
  const script = `echo >> count; case $(wc -l < count) in 3|4|11|12) exec ${ending} double-free;; esac`;
  const { stdout, stderr, cwd } = repro('--runs 8', ['sh', '-c', script]);
  expect(stdout).toMatch(/heap corruption +2\/8 {2}25% \(3.2% to 65.1%\) +2\/8/);
  expect(stdout).toContain('no difference that the shim makes (p = 1)');
  expect(stdout).toContain('takes 11 clean runs in a row');
  expect(stderr).toContain('run 16 of 16, with the shim: clean');

  const logs = join(cwd, readdirSync(cwd).find((name) => name.startsWith('vgpu-repro-'))!);
  expect(readdirSync(logs)).toEqual([
    '03-without-shim.log',
    '04-with-shim.log',
    '11-without-shim.log',
    '12-with-shim.log',
  ]);
  expect(readFileSync(join(logs, '04-with-shim.log'), 'utf8')).toContain('double free or corruption');
});

test('a limit that is too low is shown to make the difference', () => {
  const { stdout } = repro('--runs 4 --memory 1GiB', [ending, 'allocate', '2048']);
  expect(stdout).toContain('more runs fail with it (p = 0.029). The limit refused memory: raise it.');
});

test('a silent failure for lack of memory is not put down to the shim because only the shim can name it', () => {
  const result = repro('--runs 5 --json', [ending, 'allocate-silently', '99999']);
  expect(outcomes(result).slice(0, 2)).toEqual(['driver-out-of-memory', 'other']);
  expect(result.json).toMatchObject({ shimEffect: 'none-found', notes: [expect.stringContaining('another name')] });
});

test('Ctrl-C ends ranks in other sessions too, and reports the runs so far', async () => {
  const cwd = bench.folder();
  const script = `[ -e first ] || exec touch first; trap "" TERM; setsid ${ending} hang & echo $! > pid.new; mv pid.new pid; wait`;
  const child = spawn(bin, ['repro', 'command', '--simulate', '--json', 'sh', '-c', script], {
    cwd,
    env: bench.environment(),
  });
  const rank = await vi.waitFor(() => Number(readFileSync(join(cwd, 'pid'), 'utf8')), { timeout: 60_000 });
  child.kill('SIGINT');
  const [output, [, signal]] = await Promise.all([text(child.stdout), once(child, 'exit')]);
  expect(JSON.parse(output)).toMatchObject({ interrupted: true, runs: [{ outcome: 'clean' }] });
  expect(signal).toBe('SIGINT');
  expect(isAlive(rank)).toBe(false);
});

test.each([
  ['--runs 0', 'true', 'runs must be a whole number from 1'],
  ['--runs many', 'true', 'runs must be a whole number from 1'],
  ['--timeout 5m', 'true', 'timeout must be a number of seconds'],
  ['--memory lots', 'true', 'lots'],
  ['--logs /proc/logs', 'true', "can't keep logs in /proc/logs"],
  ['--logs /dev/null/logs', 'true', "can't keep logs in /dev/null/logs"],
  ['--runs 1', './absent.sh', './absent.sh: there is no such command'],
])('%s -- %s is wrong usage', (options, command, message) => {
  const result = repro(options, [command]);
  expect(result).toMatchObject({ status: 2, stdout: '', stderr: expect.stringContaining(message) });
  expect(readdirSync(result.cwd)).toEqual([]);
});

describe('logs', () => {
  async function outcomeOf(log: string, end: object) {
    const path = join(bench.folder(), 'log');
    writeFileSync(path, log);
    return classify({ status: null, signal: null, hung: false, seconds: 1, ...end }, await findSigns(path), null)
      .outcome;
  }

  test.each([
    ['malloc(): invalid size (unsorted)', { status: 1 }, 'heap-corruption'],
    ['malloc(): unaligned tcache chunk detected', { status: 1 }, 'heap-corruption'],
    ['[rank2]: corrupted double-linked list', { hung: true }, 'heap-corruption'],
    ['  traceback : Signal 11 (SIGSEGV) received by PID 71', { status: 1 }, 'segfault'],
    ['failed (exitcode: -11) local_rank: 1', { status: 1 }, 'segfault'],
    ['torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB', { status: 1 }, 'driver-out-of-memory'],
    ['VkResult: ERROR_OUT_OF_DEVICE_MEMORY', { signal: 'SIGSEGV' }, 'driver-out-of-memory'],
    ['cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 800 bytes', { status: 1 }, 'driver-out-of-memory'],
    ['XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying', { status: 1 }, 'driver-out-of-memory'],
    ['MemoryError: out of memory', { status: 1 }, 'other'],
    ['CUDA out of memory, so the batch is halved', { status: 0 }, 'clean'],
    ['installed a handler for SIGSEGV; see "double free or corruption"', { status: 0 }, 'clean'],
  ])('%s, then %j, is %s', async (line, end, outcome) => {
    expect(await outcomeOf(`starting\r\n${line}\r\n`, end)).toBe(outcome);
  });

  test('a sign is found where two reads meet, in a log without line ends', async () => {
    expect(await outcomeOf(`${'.'.repeat(2 ** 20 - 9)}double free or corruption (out)`, { status: 1 })).toBe(
      'heap-corruption',
    );
  });
});
