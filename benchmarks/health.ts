// On the simulator: what a failing event wait costs the watcher and a naive loop, and what a large scrape takes.
// After `npm run build`: npx tsx benchmarks/health.ts [wait|scrape] [--publish]
import { type ChildProcessWithoutNullStreams, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readFileSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { cliPath, packageRoot, shimPath } from '../lib/core/paths';
import { statOf } from '../lib/core/processes';
import { formatValue } from '../lib/diagnostics/bench/units';
import { GiB, type Sandbox, withSandbox } from '../lib/harness';
import { runParts } from './page';

const MINUTES = 5;
const NAIVE_SECONDS = 10;
const GROUPS = 1000;
const SCRAPES = 50;

const ticksPerSecond = Number(execFileSync('getconf', ['CLK_TCK']));

/** Logs a failed wait and waits again, over the same NVML thread as the watcher's. */
const NAIVE_LOOP = `
  const { connect } = require(${JSON.stringify(join(packageRoot, 'dist', 'monitor', 'health', 'nvml'))});
  setInterval(() => {}, 1e6);
  (async () => {
    const nvml = connect({ path: 'libnvidia-ml.so.1', simulatorState: '' }, 8);
    await nvml.open();
    await nvml.inspect([]);
    console.log('watching');
    for (;;) {
      const { failure } = await nvml.wait(1000, 1);
      if (failure) console.log('the wait failed: ' + failure.message);
    }
  })();`;

interface Reading {
  seconds: number;
  cpuSeconds: number;
  lines: number;
  residentMiB: number;
}

/** Only the meter reads its output: the naive loop's would fill the memory. */
function start(sandbox: Sandbox, [program = '', ...args]: string[]): ChildProcessWithoutNullStreams {
  const child = spawn(program, args, { env: sandbox.env });
  const closed = once(child, 'close');
  sandbox.onClose(() => child.kill() && closed);
  return child;
}

function meter(child: ChildProcessWithoutNullStreams): () => Reading {
  let lines = 0;
  for (const stream of [child.stdout, child.stderr]) {
    stream.on('data', (chunk: Buffer) => {
      lines += chunk.toString().split('\n').length - 1;
    });
  }
  return (): Reading => {
    // Its own user and system time, and its children's.
    const times = statOf(child.pid as number).slice(11, 15);
    const cpuSeconds = times.reduce((sum, ticks) => sum + Number(ticks), 0) / ticksPerSecond;
    const residentKiB = Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${child.pid}/status`, 'utf8'))?.[1]);
    return { seconds: performance.now() / 1000, cpuSeconds, lines, residentMiB: residentKiB / 1024 };
  };
}

/** Starts a loop, makes the wait fail for good, and gives a row for each period after that. */
async function underFailingWait(
  sandbox: Sandbox,
  name: string,
  argv: string[],
  periods: number[],
): Promise<string[][]> {
  const machine = sandbox.simulate({ cards: Array(8).fill({ bytes: 24 * GiB }) });
  const loop = start(sandbox, argv);
  const read = meter(loop);
  await once(loop.stdout, 'data');
  let before = read();
  machine.set({ eventWait: 'fails' });
  const rows: string[][] = [];
  let elapsed = 0;
  for (const seconds of periods) {
    await sleep(seconds * 1000);
    const after = read();
    const share = (100 * (after.cpuSeconds - before.cpuSeconds)) / (after.seconds - before.seconds);
    const memory = `${before.residentMiB.toFixed(0)} to ${after.residentMiB.toFixed(0)} MiB`;
    const lines = (after.lines - before.lines).toLocaleString('en-US');
    rows.push([name, `${elapsed} to ${elapsed + seconds}`, formatValue(share, 'percent'), lines, memory]);
    elapsed += seconds;
    before = after;
  }
  return rows;
}

async function benchWait(): Promise<string[][]> {
  const measure = (name: string, argv: string[], periods: number[]): Promise<string[][]> =>
    withSandbox({}, (sandbox) => underFailingWait(sandbox, name, argv, periods));
  return [
    ['loop', 'seconds after the fault', 'share of a core', 'log lines', 'resident memory'],
    ...(await measure('naive', [process.execPath, '-e', NAIVE_LOOP], [NAIVE_SECONDS])),
    ...(await measure('vgpu-ctl health', [cliPath, 'health'], [60, (MINUTES - 1) * 60])),
  ];
}

async function timeScrapes(sandbox: Sandbox, name: string): Promise<string[]> {
  const server = start(sandbox, [cliPath, 'serve', '--listen', '0']);
  const [url = ''] = /http\S+/.exec(String(await once(server.stderr, 'data'))) ?? [];
  const read = meter(server);
  // The client's own start is not the server's cost.
  await (await fetch(new URL('/livez', url))).text();
  const before = read();
  const times: number[] = [];
  let text = '';
  for (let i = 0; i < SCRAPES; i++) {
    await sleep(100);
    const began = performance.now();
    text = await (await fetch(url)).text();
    times.push(performance.now() - began);
  }
  const busy = text.match(/^vgpu_group_processes.* 1$/gm)?.length;
  if (busy !== GROUPS) throw new Error(`the scrape shows ${busy} busy groups, not ${GROUPS}`);
  const sorted = times.toSorted((a, b) => a - b);
  const cpuMs = (1000 * (read().cpuSeconds - before.cpuSeconds)) / SCRAPES;
  const figures = [cpuMs, sorted[SCRAPES / 2], sorted[0.9 * SCRAPES], times[0]].map((ms) => `${ms?.toFixed(0)} ms`);
  server.kill();
  return [name, `${text.match(/^\w/gm)?.length.toLocaleString('en-US')}`, ...figures];
}

/** Each group has one real process, which is stopped so that it keeps its memory and takes no CPU. */
async function benchScrape(sandbox: Sandbox): Promise<string[][]> {
  const home = sandbox.folder;
  sandbox.simulate({ cards: [{ bytes: 80 * GiB }], contextBytes: 2 ** 24 });
  const folders = { VGPU_HAMI_DIR: join(home, 'containers'), VGPU_POD_LOGS_DIR: join(home, 'pods') };
  Object.assign(sandbox.env, folders);
  for (let i = 0; i < GROUPS; i++) {
    const settings = { LD_PRELOAD: shimPath, VGPU_GROUP: `job-${i}`, CUDA_DEVICE_MEMORY_LIMIT: '1g' };
    const agent = sandbox.agent({ env: { ...sandbox.env, ...settings } });
    await agent.cuda.start();
    await agent.cuda.alloc(2 ** 24);
    agent.child.process.kill('SIGSTOP');
  }
  const named = await timeScrapes(sandbox, `${GROUPS.toLocaleString('en-US')} named`);
  for (let i = 0; i < GROUPS; i++) {
    const container = join(folders.VGPU_HAMI_DIR, `uid-${i}_main`);
    mkdirSync(container, { recursive: true });
    mkdirSync(join(folders.VGPU_POD_LOGS_DIR, `lab_job-${i}_uid-${i}`), { recursive: true });
    renameSync(join(home, `vgpu-${process.geteuid?.()}`, `job-${i}.ledger`), join(container, 'shared.cache.ledger'));
  }
  const pods = await timeScrapes(sandbox, `${GROUPS.toLocaleString('en-US')} pods`);
  return [['groups', 'series', "the server's CPU time", 'median', '90th percentile', 'first'], named, pods];
}

void runParts({ wait: benchWait, scrape: () => withSandbox({}, benchScrape) });
