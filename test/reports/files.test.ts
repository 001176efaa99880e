// What is at the path of a report or a chart is whole, and of the last run.
import { spawnSync } from 'node:child_process';
import { chmodSync, existsSync, lstatSync, readdirSync, readFileSync, statSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { shellQuote } from '../../lib/core/text';
import { background, bash, bin, vgpu, write } from '../cli/helpers';
import { eventually, simulated, withMounts } from '../support';
import { openRun, readReport, reportPath } from './support';

const EARLIER = '{"exitCode": 0}';

test.for([
  ['SIGKILL', 'run'],
  ['SIGKILL', 'its process group'],
  ['SIGTERM', 'run'],
  ['SIGHUP', 'its process group'],
] as const)('%s to %s leaves no earlier report or chart', async ([signal, whom], t) => {
  const m = simulated(t);
  const files = [write(reportPath(m), EARLIER), write(join(m.home, 'use.svg'), EARLIER)];
  const run = await openRun(t, m, `--report ${files[0]} --chart ${files[1]}`);
  expect(files.filter(existsSync)).toEqual([]);
  process.kill(whom === 'run' ? run.pid : -run.pid, signal);
  expect(await run.ended).toEqual({ code: null, signal });
  if (signal === 'SIGKILL') return expect(files.filter(existsSync)).toEqual([]);
  expect(readReport(m)).toMatchObject({ exitCode: null, signal });
  expect(readFileSync(files[1]!, 'utf8')).toMatch(/^<svg .*<\/svg>\n$/s);
});

test('a report is whole from the moment that it can be seen, even if run is killed as it is written', async (t) => {
  const m = simulated(t);
  const job = background(t, bin, ['run', '--report', reportPath(m), 'sh', '-c', 'echo ready; exit 3'], m.bareEnv());
  await job.says('ready');
  const isWriting = () =>
    spawnSync('sh', [
      '-c',
      'for p in $(cat /proc/$0/task/$0/children); do cat /proc/$p/comm; done',
      `${job.pid}`,
    ]).stdout.includes('node');
  for (const end = Date.now() + 20_000; !existsSync(reportPath(m)) && !isWriting() && Date.now() < end; );
  job.child.kill('SIGKILL');
  for (const end = Date.now() + 20_000; !existsSync(reportPath(m)) && Date.now() < end; );
  expect(readReport(m)).toMatchObject({ exitCode: 3 });
});

test('a write that fails leaves no part of a file, and fails the run', async (t) => {
  const m = simulated(t);
  const mounts = withMounts(t, join(m.home, 'small'), 'mount -t tmpfs -o size=4k small "$folder"').map(shellQuote);
  const inside = `"$0" run --report small/r.json --chart use.svg sh -c 'echo >small/full'; echo $?; ls -A small`;
  const { stdout, stderr } = await bash(m, `mkdir small; ${mounts.join(' ')} sh -c ${shellQuote(inside)} "$vgpu"`);
  expect(stdout).toBe('1\nfull\n');
  expect(stderr).toContain('ENOSPC');
  expect(existsSync(join(m.home, 'use.svg'))).toBe(true);
});

test.for([
  ['--memory lots', /lots/],
  ['--group ../up', /group/],
  ['--chart use.png', /ends in \.svg/],
  ['--chart no/such/use.svg', /cannot write the chart/],
  ['--chart report.svg', /both name/],
] as const)('%s loses no earlier report', async ([option, message], t) => {
  const m = simulated(t);
  const path = write(join(m.home, 'report.svg'), EARLIER);
  expect(await vgpu(m, `run --report ${path} ${option} -- true`)).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(message),
  });
  expect(readFileSync(path, 'utf8')).toBe(EARLIER);
});

test("a link and a file's mode are kept, also across a run that was killed", async (t) => {
  const m = simulated(t);
  const target = write(join(m.home, 'kept', 'real.json'), EARLIER);
  chmodSync(target, 0o640);
  symlinkSync('kept/real.json', reportPath(m));
  await vgpu(m, 'run --report report.json false');
  expect(statSync(target).mode & 0o777).toBe(0o640);
  await vgpu(m, ['run', '--report', 'report.json', 'sh', '-c', 'kill -KILL $PPID; sleep 9']);
  await eventually(() => readdirSync(join(m.home, 'kept'))).toEqual([]);
  await vgpu(m, 'run --report report.json false');
  expect(lstatSync(reportPath(m)).isSymbolicLink()).toBe(true);
  expect(readReport(m)).toMatchObject({ exitCode: 1 });
});

test('a file that is a mount of its own is emptied, and then written', async (t) => {
  const m = simulated(t);
  const mounts = withMounts(t, write(reportPath(m), EARLIER), 'mount --bind "$folder" "$folder"').map(shellQuote);
  const { stdout } = await bash(m, `${mounts.join(' ')} "$vgpu" run --report report.json wc -c report.json`);
  expect(stdout).toBe('0 report.json\n');
  expect(readReport(m)).toMatchObject({ exitCode: 0, sawGpu: false });
});

test.for([
  ['a pipe', '$R /dev/stdout true | cat'],
  ['a named pipe', 'mkfifo fifo; $R fifo true & cat fifo; wait; test -p fifo'],
  ['a descriptor', '$R /dev/fd/7 true 7>file; cat file'],
  ['a process substitution', '$R >(cat) true'],
  ['a link to stderr', 'ln -s /dev/stderr link; $R link true 2>&1; test -L link'],
  ['/dev/null', '$R /dev/null --report - true; test -c /dev/null'],
] as const)('a chart or a report can go to %s', async ([, script], t) => {
  const { code, stdout, stderr } = await bash(simulated(t), script.replace('$R', '"$vgpu" run --chart'));
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
  expect(stdout).toMatch(/^<svg .*<\/svg>\n$|^\{.*\}\n$/s);
});
