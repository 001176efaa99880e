// Times each command and API call, on simulated machines and inputs from tiny to extreme.
// After `npm run build`: npx tsx benchmarks/control.ts [machines|inputs] [--publish]
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as api from '../lib';
import { note } from '../lib/cli/output';
import { History } from '../lib/cli/top/history';
import { sampleOnce } from '../lib/cli/top/sample';
import { renderScreen } from '../lib/cli/top/view';
import { cliPath, workloadPath } from '../lib/core/paths';
import { timeProgram } from '../lib/diagnostics/bench/rows/commands';
import { median } from '../lib/diagnostics/bench/statistics';
import { formatValue } from '../lib/diagnostics/bench/units';
import { GiB, MiB, type Sandbox, withSandbox, workloadArguments } from '../lib/harness';
import { runParts } from './page';

interface Scene {
  groups: number;
  /** In each group. Each uses every card. */
  processes: number;
  cards: number;
}

const SCENES: Record<string, Scene> = {
  '1 process': { groups: 1, processes: 1, cards: 1 },
  '1,024 processes': { groups: 1, processes: 1024, cards: 1 },
  '16 cards': { groups: 1, processes: 64, cards: 16 },
  '256 groups': { groups: 256, processes: 1, cards: 1 },
};

const cli = (name: string, ...args: string[]): string[] => [cliPath, ...name.split(' '), '--simulate', ...args];

function commands(sandbox: Sandbox): Record<string, string[]> {
  const report = join(sandbox.folder, 'report.json');
  return {
    'node -e 0': ['node', '-e', '0'],
    path: [cliPath, 'path'],
    status: cli('status'),
    'status --json': cli('status', '--json'),
    'set-limit': cli('set-limit', '--group', 'g0', '20GiB'),
    'unset-limit': cli('unset-limit', '--group', 'g0'),
    env: cli('env', '--group', 'g0'),
    'run --memory': cli('run', '--memory', '1GiB', '--', 'true'),
    'run --group': cli('run', '--group', 'g0', '--', 'true'),
    'run --report': cli('run', '--memory', '1GiB', '--report', report, '--', 'true'),
    'health --once': cli('health', '--once'),
    'top --once': cli('top', '--once'),
    doctor: cli('doctor'),
    install: [cliPath, 'install', join(sandbox.folder, 'installed')],
  };
}

async function calls({ env }: Sandbox): Promise<Record<string, () => unknown>> {
  const all = { simulate: true, env };
  const one = { ...all, group: 'g0' };
  const health = await api.checkHealth(all);
  const sample = await sampleOnce(all);
  const screen = { columns: 120, rows: 40, colour: true, scroll: 0, details: true };
  return {
    listCards: (): unknown => api.listCards(all),
    findGroup: (): unknown => api.findGroup(one),
    readGroup: (): unknown => api.readGroup(one),
    listGroups: (): unknown => api.listGroups(all),
    getStatus: (): unknown => api.getStatus(all),
    setLimit: (): unknown => api.setLimit({ ...one, memory: '20GiB' }),
    unsetLimit: (): unknown => api.unsetLimit(one),
    launchEnvironment: (): unknown => api.launchEnvironment(one),
    prepareLaunch: (): unknown => api.prepareLaunch({ ...all, memory: '1GiB' }).release(),
    checkHealth: (): unknown => api.checkHealth(all),
    'listGroups and renderMetrics': (): unknown => api.renderMetrics(health, api.listGroups(all), true),
    'a frame of top': (): unknown => renderScreen({ ...sample, ...api.listGroups(all) }, new History(), screen),
  };
}

async function populate(sandbox: Sandbox, { groups, processes, cards }: Scene): Promise<void> {
  const argv = [workloadPath('bench'), 'stand', ...workloadArguments({ processes, cards })];
  for (let group = 0; group < groups; group++) {
    const { env } = api.prepareLaunch({ simulate: true, env: sandbox.env, group: `g${group}`, memory: '20GiB' });
    await sandbox.start(argv, { env }).next();
  }
  const seen = api.listGroups({ simulate: true, env: sandbox.env }).groups.flatMap((group) => group.processes).length;
  if (seen !== groups * processes) throw new Error(`${seen} of ${groups * processes} processes joined their groups`);
}

/** A command's words, or a call. */
type Job = string[] | (() => unknown);

async function timeJob(sandbox: Sandbox, job: Job): Promise<number> {
  if (Array.isArray(job)) return timeProgram(sandbox, job);
  const start = process.hrtime.bigint();
  await job();
  return Number(process.hrtime.bigint() - start);
}

/** The jobs take turns, so that a busy spell of the machine falls on all alike. */
async function medians(sandbox: Sandbox, jobs: Job[], runs: number): Promise<string[]> {
  const entries = jobs.map((job) => ({ job, times: [] as number[] }));
  for (let run = 0; run < runs; run++) for (const { job, times } of entries) times.push(await timeJob(sandbox, job));
  return entries.map(({ times }) => formatValue(median(times), 'ns'));
}

async function onMachines(): Promise<string[][]> {
  const rows = new Map<string, string[]>();
  const add = (name: string, cell: string): unknown => rows.set(name, [...(rows.get(name) ?? [name]), cell]);
  for (const [name, scene] of Object.entries(SCENES)) {
    note(name);
    const machine = { contextBytes: 4 * MiB, cards: Array(scene.cards).fill({ bytes: 24 * GiB }) };
    await withSandbox({ simulate: true, machine, timeoutMs: 600_000 }, async (sandbox) => {
      await populate(sandbox, scene);
      for (const jobs of [commands(sandbox), await calls(sandbox)]) {
        const times = await medians(sandbox, Object.values(jobs), 7);
        for (const [index, title] of Object.keys(jobs).entries()) add(title, times[index] ?? '');
      }
    });
  }
  return [['', ...Object.keys(SCENES)], ...rows.values()];
}

/** One variant in each env, as `json.dump` writes it. */
function writePlan(folder: string, size: number): string {
  const path = join(folder, `plan-${size}.json`);
  const each = <Value>(make: (index: number) => Value): Value[] => Array.from({ length: size }, (_, i) => make(i));
  const plan = {
    sources: each((row) => `/World/envs/env_${row}/Object`),
    destinations: each(() => '/World/envs/env_{}/Object'),
    clone_mask: each((row) => each((env) => env === row)),
  };
  writeFileSync(path, JSON.stringify(plan).replaceAll(',', ', '));
  return path;
}

type Input = [what: string, job: Job];

/** A small input and a large one. */
function inputs(folder: string): Record<string, Input[]> {
  const [small, large] = [writePlan(folder, 16), writePlan(folder, 4096)];
  const layout = (variants: number, envs: number): string[] => [
    cliPath,
    'plan',
    `--variants=${variants}`,
    `--envs=${envs}`,
  ];
  const repro = (name: string, ...args: string[]): string[] => cli(`repro ${name}`, '--seed=1', ...args);
  const repeat = (runs: number): string[] => cli('repro command', `--runs=${runs}`, '--memory=1GiB', '--', 'true');
  return {
    'plan FILE': [
      ['16 rows by 16 envs', [cliPath, 'plan', small]],
      ['4,096 by 4,096 (112 MiB)', [cliPath, 'plan', large]],
    ],
    planFile: [
      ['the same', (): unknown => api.planFile(small)],
      ['the same', (): unknown => api.planFile(large)],
    ],
    'plan --variants': [
      ['16 in 16 envs', layout(16, 16)],
      ['65,536 in 1,048,576', layout(65_536, 1_048_576)],
    ],
    planLayout: [
      ['the same', (): unknown => api.planLayout({ variants: 16, envs: 16 })],
      ['the same', (): unknown => api.planLayout({ variants: 65_536, envs: 1_048_576 })],
    ],
    'repro optix': [
      ['its defaults', repro('optix')],
      ['64 threads, 64 rounds', repro('optix', '--threads=64', '--rounds=64')],
    ],
    "repro rtx, on Mesa's software Vulkan": [
      ['1 round', repro('rtx', '--rounds=1')],
      ['10 rounds', repro('rtx', '--rounds=10')],
    ],
    'repro churn --seconds 1': [
      ['2 processes', repro('churn', '--seconds=1', '--processes=2')],
      ['64 processes', repro('churn', '--seconds=1', '--processes=64')],
    ],
    'repro command -- true': [
      ['1 run', repeat(1)],
      ['100 runs', repeat(100)],
    ],
  };
}

function onInputs(): Promise<string[][]> {
  return withSandbox({ simulate: true, timeoutMs: 600_000 }, async (sandbox) => {
    const rows = [['', 'small', 'time', 'large', 'time']];
    for (const [title, pair] of Object.entries(inputs(sandbox.folder))) {
      note(title);
      const jobs = pair.map(([, job]) => job);
      const times = await medians(sandbox, jobs, 3);
      rows.push([title, ...pair.flatMap(([what], index) => [what, times[index] ?? ''])]);
    }
    return rows;
  });
}

void runParts({ machines: onMachines, inputs: onInputs });
