// `run` is judged against `env`, both where it execs the command and where it stays as its parent.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { shellQuote } from '../../lib/core/text';
import { eventually, isStopped, processStatus, shim, simulated } from '../support';
import { background, bash, bin, execute, vgpu } from './helpers';

/** Real-time signals queue, so a second copy can't merge with the first. The mark comes after any copy. */
const [COUNTED, MARK] = [40, 41];

const COUNTER = `
import os, signal, sys
watched = {signal.SIGINT, signal.SIGTERM, ${COUNTED}, ${MARK}}
signal.pthread_sigmask(signal.SIG_BLOCK, watched)
print('ready', os.getpid(), flush=True)
while True:
    number = signal.sigwait(watched)
    print('got', int(number), flush=True)
    if number == ${MARK}: sys.exit(0)
`;

const received = (output: string) => [...output.matchAll(/got (\d+)/g)].map(([, number]) => Number(number));

describe.for([[[]], [['--report', '/dev/null']]] as const)('run %j', ([options]) => {
  const run = ['run', ...options, '--'];
  const runLine = `"$vgpu" ${run.join(' ')}`;

  test.for([
    ['exit status', `$L sh -c 'exit 42'; echo $?`],
    ['a command that is missing', '$L ./nothing 2>/dev/null; echo $?'],
    ['a command that is not executable', 'touch plain; $L ./plain 2>/dev/null; echo $?'],
    ['a script without #!', 'echo echo hello >script; chmod +x script; $L ./script'],
    ['a program named like a shell builtin', '$L echo --version | head -1'],
    ['odd arguments', `$L printf '[%s]' '' -- --help ' a  b ' '*' "'" $'\\n' $'\\xff\\x81\\x01' | od -c`],
    ['standard input', 'echo one | $L cat'],
    ['open descriptors', '$L ls /proc/self/fd 3</dev/null 9</dev/null 10</dev/null 42</dev/null'],
    [
      'closed descriptors',
      `$L sh -c 'test -e /proc/$$/fd/0 || test -e /proc/$$/fd/1 || test -e /proc/$$/fd/2' <&- >&- 2>&-; echo $?`,
    ],
    [
      'a pipe that must stay blocking',
      'echo | $L grep flags /proc/self/fdinfo/0 /proc/self/fdinfo/1 /proc/self/fdinfo/2 2>&1 | cat',
    ],
    ['ignored signals', `trap '' HUP INT PIPE USR1 XFSZ; $L grep -E 'SigIgn|SigBlk' /proc/self/status`],
    ['default signals', `$L grep -E 'SigIgn|SigBlk' /proc/self/status`],
    ['limits and umask', `ulimit -Sn 200; umask 027; $L sh -c 'cat /proc/self/limits; umask; pwd'`],
  ] as const)('is like env in %s', async ([, script], t) => {
    const m = simulated(t);
    const [ours, plain] = [await bash(m, script.replace('$L', runLine)), await bash(m, script.replace('$L', 'env'))];
    expect(plain.stdout).not.toBe('');
    expect(ours).toEqual(plain);
  });

  test("gives exactly the caller's environment plus its own variables", async (t) => {
    const m = simulated(t);
    const given = {
      PATH: process.env.PATH,
      VGPU_HOME: m.home,
      'a.b-c': '1',
      'BASH_FUNC_f%%': '() { :; }',
      1: 'one',
      IFS: ':',
      PS1: '$(exit)',
      OPTIND: '3',
      PWD: '/nowhere',
      vgpu_self: 'mine',
      EMPTY: '',
      NODE_OPTIONS: '--require /nowhere',
      LD_PRELOAD: 'libm.so.6',
      ...Object.fromEntries([...'abcdefghijkl'].map((name) => [name, name.repeat(100_000)])),
    };
    const { stdout, stderr } = await execute(bin, [...run, 'cat', '/proc/self/environ'], given);
    expect(stderr).toBe('');
    const expected = Object.entries({ ...given, LD_PRELOAD: `libm.so.6:${shim}` }).map((pair) => pair.join('='));
    const entries = stdout.split('\0').filter((entry) => entry && !/^VGPU_(RUN|ORIGIN|LAST_REFUSAL)=/.test(entry));
    expect(entries.sort()).toEqual(expected.sort());
  });

  test('takes as many variables and arguments as env does', async (t) => {
    const m = simulated(t);
    const many = Array.from({ length: 15_000 }, (_, i) => [
      `SERVICE_${i}_PORT_443_TCP_ADDR`,
      `tcp://${'0'.repeat(60)}`,
    ]);
    const env = { PATH: process.env.PATH, VGPU_HOME: m.home, ...Object.fromEntries(many) };
    const { stdout } = await execute(bin, [...run, 'cat', '/proc/self/environ'], env);
    expect(stdout.match(/\bSERVICE_[^\0]*/g)).toEqual(many.map((pair) => pair.join('=')));

    const counted = await vgpu(m, [...run, 'sh', '-c', 'echo $#', 'sh', ...Array(140_000).fill('a')]);
    expect(counted).toMatchObject({ code: 0, stdout: '140000\n', stderr: '' });
  });

  test('dies of the signal that its command died of', async (t) => {
    expect(await vgpu(simulated(t), [...run, 'sh', '-c', 'kill -USR2 $$'])).toMatchObject({
      signal: 'SIGUSR2',
      stderr: '',
    });
  });

  test('under nohup, lives through hang-ups from its first moment', async (t) => {
    const m = simulated(t);
    const script = `trap '' HUP; echo ignoring; exec "$@"`;
    const job = background(
      t,
      'sh',
      ['-c', script, 'sh', bin, ...run, 'sh', '-c', 'echo started; read -r _; echo alive'],
      m.bareEnv(),
    );
    await job.says('ignoring');
    for (let i = 0; i < 20; i++) {
      process.kill(-job.pid, 'SIGHUP');
      await new Promise((resolve) => setTimeout(resolve, 10));
    }
    await job.says('started');
    process.kill(-job.pid, 'SIGHUP');
    job.child.stdin.end('\n');
    expect(await job.ended).toEqual({ code: 0, signal: null });
    await job.says('alive');
  });

  test('passes on a signal once, whether it was sent to run or to its process group', async (t) => {
    const job = background(t, bin, [...run, 'python3', '-c', COUNTER], simulated(t).bareEnv());
    await job.says('ready');
    process.kill(job.pid, 'SIGTERM');
    await job.says('got 15');
    process.kill(-job.pid, COUNTED);
    process.kill(job.pid, COUNTED);
    process.kill(job.pid, MARK);
    await job.says(`got ${MARK}`);
    expect(received(job.output())).toEqual([15, COUNTED, COUNTED, MARK]);
  });

  test('leaves its command the terminal, where Ctrl-C comes once', async (t) => {
    const m = simulated(t);
    const check = `import os; assert os.isatty(1) and os.tcgetpgrp(0) == os.getpgrp()\n${COUNTER}`;
    const line = `echo "run is $$"; exec ${[bin, ...run, 'python3', '-c', check].map(shellQuote).join(' ')}`;
    const terminal = background(t, 'script', ['-qefc', line, '/dev/null'], m.bareEnv({ SHELL: '/bin/sh' }));
    await terminal.says('ready');
    terminal.child.stdin.write('\x03');
    await terminal.says('got 2');
    process.kill(Number(/run is (\d+)/.exec(terminal.output())![1]), MARK);
    await terminal.says(`got ${MARK}`);
    expect(received(terminal.output())).toEqual([2, MARK]);
  });

  test('stops on Ctrl-Z and goes on with fg', async (t) => {
    const m = simulated(t);
    const job = `${runLine} sh -c 'echo "job $$"; read -r line; echo "read $line"'`;
    const line = `bash -mc ${shellQuote(`vgpu=$0; ${job}; echo "stopped $?"; fg; echo "ended $?"`)} ${shellQuote(bin)}`;
    const terminal = background(t, 'script', ['-qefc', line, '/dev/null'], m.bareEnv({ SHELL: '/bin/sh' }));
    await terminal.says(/job \d+/);
    terminal.child.stdin.write('\x1a');
    await terminal.says('stopped 148');
    terminal.child.stdin.write('on\n');
    await terminal.says(/read on\s+ended 0/);
  });

  test('takes its command along when it is killed', async (t) => {
    const job = background(t, bin, [...run, 'sh', '-c', 'echo "$$ ready"; exec sleep 60'], simulated(t).bareEnv());
    await job.says('ready');
    const pid = Number.parseInt(job.output(), 10);
    expect(processStatus(pid, 'State')).not.toMatch(/^Z/);
    job.child.kill('SIGKILL');
    await eventually(() => isStopped(pid)).toBe(true);
  });
});

test("a variable's bytes arrive as they were", async (t) => {
  const m = simulated(t);
  const every = Uint8Array.from({ length: 255 }, (_, i) => i + 1);
  const property = fc.asyncProperty(fc.uint8Array({ min: 1, maxLength: 200, size: 'max' }), async (bytes) => {
    const escaped = [...bytes].map((byte) => `\\x${byte.toString(16).padStart(2, '0')}`).join('');
    await bash(m, `env $'odd\\xff=${escaped}' "$vgpu" run cat /proc/self/environ >seen`);
    const entry = Buffer.concat([Buffer.from('\0odd\xff=', 'latin1'), bytes, Buffer.from([0])]);
    expect(readFileSync(join(m.home, 'seen')).includes(entry)).toBe(true);
  });
  await fc.assert(property, { numRuns: 6, examples: [[every]] });
});
