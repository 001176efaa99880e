// On the simulator: what a failing event wait costs the watcher and a naive loop, and what a large scrape takes.
// After `npm run build`: npx tsx benchmarks/health.ts [wait|scrape] [--publish]
import { type ChildProcess, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { packageRoot, shimPath } from '../lib/core/paths';
import { cliPath } from '../lib/diagnostics/bench/rows/commands';
import { formatValue } from '../lib/diagnostics/bench/units';
import { GiB } from '../lib/harness';
import { Agent, Cuda } from '../lib/harness/agent';
import { createMachine } from '../lib/harness/simulator';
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
    const nvml = connect('libnvidia-ml.so.1', 8);
    await nvml.open(true);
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

function meter(child: ChildProcess): () => Reading {
  let lines = 0;
  for (const stream of [child.stdout, child.stderr]) {
    stream?.on('data', (chunk: Buffer) => {
      lines += chunk.toString().split('\n').length - 1;
    });
  }
  return (): Reading => {
    // Its own user and system time, and its children's.
    const times = readFileSync(`/proc/${child.pid}/stat`, 'utf8').replace(/.*\) /, '').split(' ').slice(11, 15);
    const cpuSeconds = times.reduce((sum, ticks) => sum + Number(ticks), 0) / ticksPerSecond;
    const residentKiB = Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${child.pid}/status`, 'utf8'))?.[1]);
    return { seconds: performance.now() / 1000, cpuSeconds, lines, residentMiB: residentKiB / 1024 };
  };
}

/** Starts a loop on 8 healthy cards, makes the wait fail for good, and gives a row for each period after that. */
async function underFailingWait(home: string, name: string, command: string[], periods: number[]): Promise<string[][]> {
  const machine = createMachine(home, { cards: Array(8).fill({ bytes: 24 * GiB }) });
  const [program = '', ...args] = command;
  const child = spawn(program, args, { env: { PATH: process.env.PATH, VGPU_HOME: home, ...machine.env } });
  try {
    const read = meter(child);
    await once(child.stdout, 'data');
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
  } finally {
    child.kill();
    await once(child, 'close');
  }
}

async function benchWait(home: string): Promise<string[][]> {
  return [
    ['loop', 'seconds after the fault', 'share of a core', 'log lines', 'resident memory'],
    ...(await underFailingWait(join(home, 'naive'), 'naive', [process.execPath, '-e', NAIVE_LOOP], [NAIVE_SECONDS])),
    ...(await underFailingWait(join(home, 'ours'), 'vgpu-ctl health', [cliPath, 'health'], [60, (MINUTES - 1) * 60])),
  ];
}

async function timeScrapes(name: string, env: NodeJS.ProcessEnv): Promise<string[]> {
  const server = spawn(cliPath, ['serve', '--listen', '0'], { env, stdio: ['ignore', 'ignore', 'pipe'] });
  try {
    const [url = ''] = /http\S+/.exec(String(await once(server.stderr, 'data'))) ?? [];
    const read = meter(server);
    // The client's own start is not the server's cost.
    await (await fetch(new URL('/livez', url))).text();
    const before = read();
    const times: number[] = [];
    let text = '';
    for (let i = 0; i < SCRAPES; i++) {
      await sleep(100);
      const start = performance.now();
      text = await (await fetch(url)).text();
      times.push(performance.now() - start);
    }
    const busy = text.match(/^vgpu_group_processes.* 1$/gm)?.length;
    if (busy !== GROUPS) throw new Error(`the scrape shows ${busy} busy groups, not ${GROUPS}`);
    const sorted = times.toSorted((a, b) => a - b);
    const cpuMs = (1000 * (read().cpuSeconds - before.cpuSeconds)) / SCRAPES;
    const figures = [cpuMs, sorted[SCRAPES / 2], sorted[0.9 * SCRAPES], times[0]].map((ms) => `${ms?.toFixed(0)} ms`);
    return [name, `${text.match(/^\w/gm)?.length.toLocaleString('en-US')}`, ...figures];
  } finally {
    server.kill();
    await once(server, 'close');
  }
}

/** Each group has one real process, which is stopped so that it keeps its memory and takes no CPU. */
async function benchScrape(home: string): Promise<string[][]> {
  const machine = createMachine(home, { cards: [{ bytes: 80 * GiB }], contextBytes: 2 ** 24 });
  const folders = { VGPU_HOME: home, VGPU_HAMI_DIR: join(home, 'containers'), VGPU_POD_LOGS_DIR: join(home, 'pods') };
  const env = { PATH: process.env.PATH, ...folders, ...machine.env };
  const agents: Agent[] = [];
  try {
    for (let i = 0; i < GROUPS; i++) {
      const settings = { LD_PRELOAD: shimPath, VGPU_GROUP: `job-${i}`, CUDA_DEVICE_MEMORY_LIMIT: '1g' };
      const agent = new Agent({ env: { ...env, ...settings } });
      agents.push(agent);
      const cuda = new Cuda(agent);
      await cuda.start();
      await cuda.alloc(2 ** 24);
      agent.child.process.kill('SIGSTOP');
    }
    const rows = [
      ['groups', 'series', "the server's CPU time", 'median', '90th percentile', 'first'],
      await timeScrapes(`${GROUPS.toLocaleString('en-US')} named`, env),
    ];
    for (let i = 0; i < GROUPS; i++) {
      const container = join(folders.VGPU_HAMI_DIR, `uid-${i}_main`);
      mkdirSync(container, { recursive: true });
      mkdirSync(join(folders.VGPU_POD_LOGS_DIR, `lab_job-${i}_uid-${i}`), { recursive: true });
      renameSync(join(home, `vgpu-${process.geteuid?.()}`, `job-${i}.ledger`), join(container, 'shared.cache.ledger'));
    }
    rows.push(await timeScrapes(`${GROUPS.toLocaleString('en-US')} pods`, env));
    return rows;
  } finally {
    await Promise.all(agents.map((agent) => agent.kill()));
  }
}

async function inNewHome(measure: (home: string) => Promise<string[][]>): Promise<string[][]> {
  const home = mkdtempSync(join(tmpdir(), 'vgpu-health-'));
  return measure(home).finally(() => rmSync(home, { recursive: true, force: true }));
}

void runParts({ wait: () => inNewHome(benchWait), scrape: () => inNewHome(benchScrape) });
