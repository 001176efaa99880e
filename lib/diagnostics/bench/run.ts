import { availableParallelism, cpus, machine, release } from 'node:os';
import { VgpuError } from '../../core/errors';
import { preloadEntries } from '../../core/target/shim';
import { formatCudaVersion, readCardFacts, type SandboxOptions, WorkloadError, withSandbox } from '../../harness';
import { listVulkanDevices, softwareVulkan } from '../../harness/vulkan';
import { type Baseline, checkBaseline, compare } from './baseline';
import { chooseRows, type Row, type Site } from './rows';
import { type Measurement, summarise } from './statistics';
import { type Subject, subjectsFor } from './subjects';
import { verdictOf } from './targets';
import { type BenchResult, type Cell, type Failure, type Hardware, OURS, PLAIN, type RowResult } from './types';

export interface BenchOptions {
  simulate?: boolean;
  /** Paths of other shims' libraries, or of task-spooler's command. */
  peers?: readonly string[];
  /** Rows' ids, the start of some with `*`, or sections. */
  only?: readonly string[];
  /** Add every other hook, and the extreme sizes. */
  wide?: boolean;
  /** How often each subject is measured in each row. Default: 9, and fewer in slow rows. */
  rounds?: number;
  /** After this long a measurement has hung. Default: 30, and more in slow rows. */
  timeoutSeconds?: number;
  baseline?: Baseline;
  signal?: AbortSignal;
  onRow?(title: string, index: number, count: number): void;
  /** After each row, with all that has been measured so far. */
  onResult?(result: BenchResult): void;
}

function takesPart({ subjects, hasNeighbours }: Row, { name, library, spooler }: Subject): boolean {
  if (library?.kind === 'nvshare' && !hasNeighbours) return false;
  if (subjects === 'queues' || spooler) return subjects === 'queues' && (name === OURS || !!spooler);
  if (subjects === 'shims') return name !== PLAIN;
  return subjects !== 'plain and ours' || name === PLAIN || name === OURS;
}

/** Each round measures every subject in a new process, and starts with the next subject. */
async function measureRow(row: Row, subjects: Subject[], site: Site, options: BenchOptions): Promise<RowResult> {
  const { rounds = 9, timeoutSeconds = 30, simulate, signal } = options;
  const timeoutMs = timeoutSeconds * 1000 * (row.slow ?? 1);
  const setup: SandboxOptions = { simulate, signal, timeoutMs, machine: row.machine };
  const entries = subjects
    .filter((subject) => takesPart(row, subject))
    .map((subject) => ({ ...subject, measured: [] as Measurement[], failure: undefined as Failure | undefined }));

  const takeTurn = async (entry: (typeof entries)[number]): Promise<void> => {
    if (entry.failure) return;
    try {
      entry.measured.push(
        await withSandbox(setup, (sandbox) =>
          row.measure({ ...site, sandbox, library: entry.library, spooler: entry.spooler }),
        ),
      );
    } catch (error) {
      if (!(error instanceof WorkloadError)) throw error;
      entry.failure = { outcome: error.kind, detail: error.message };
    }
  };
  const plain = entries.find(({ name }) => name === PLAIN);
  for (let round = 0; round < Math.min(rounds, row.rounds ?? rounds) && !plain?.failure; round++) {
    const first = round % entries.length;
    const order = [...entries.slice(first), ...entries.slice(0, first)];
    if (row.sleeps && simulate) await Promise.all(order.map(takeTurn));
    else for (const entry of order) await takeTurn(entry);
  }

  // What fails with no shim says nothing about a shim.
  const cells = (plain?.failure ? [plain] : entries).map((entry): [string, Cell] => [
    entry.name,
    entry.failure ?? summarise(entry.measured, row.added && entry !== plain ? plain?.measured : undefined),
  ]);
  const { id, title, section, unit, added, resolution, target } = row;
  return { id, title, section, unit, added, resolution, target, cells: Object.fromEntries(cells) };
}

function hardwareOf({ card }: Site): Hardware {
  return {
    cpu: `${cpus()[0]?.model.trim() ?? 'unknown'} (${machine()})`,
    cores: availableParallelism(),
    kernel: release(),
    node: process.versions.node,
    gpu: card.name,
    driver: card.driver,
    cuda: formatCudaVersion(card.cuda),
  };
}

function findSite({ simulate = false, signal, wide, only }: BenchOptions): Promise<Site> {
  return withSandbox({ simulate, signal }, async (sandbox) => {
    const site = { simulated: simulate, card: await readCardFacts(sandbox) };
    if (!wide && !only?.length) return site;
    if (simulate) return { ...site, vulkan: await softwareVulkan(sandbox.env) };
    return { ...site, vulkan: (await listVulkanDevices(sandbox.env)).find(({ nvidia }) => nvidia) };
  });
}

/** Every row, the wide ones too. Needs no GPU. */
export async function listRows(): Promise<Pick<Row, 'id' | 'title' | 'section' | 'wide'>[]> {
  const rows = chooseRows(await findSite({ simulate: true }), { wide: true });
  return rows.map(({ id, title, section, wide = false }) => ({ id, title, section, wide }));
}

function checkOptions({ rounds = 1, timeoutSeconds = 1 }: BenchOptions): void {
  for (const [name, value, most] of [
    ['rounds', rounds, 1000],
    ['timeout', timeoutSeconds, 3600],
  ] as const) {
    if (Number.isInteger(value) && value >= 1 && value <= most) continue;
    throw new VgpuError('USAGE', `The ${name} must be a whole number from 1 to ${most}.`);
  }
  if (preloadEntries({}).some((entry) => entry.includes('libvgpu'))) {
    throw new VgpuError(
      'FAILED',
      `/etc/ld.so.preload puts a shim in every process, so there is no run without one to compare with. Use an image that does not preload it.`,
    );
  }
}

/** Measures no shim, ours and each peer. A shim that crashes, hangs or doesn't limit is a result, not an error. */
export async function runBench(options: BenchOptions = {}): Promise<BenchResult> {
  checkOptions(options);
  const subjects = subjectsFor(options.peers ?? []);
  const site = await findSite(options);
  const chosen = chooseRows(site, options).map((row) => ({ row, why: row.obstacle?.(site) }));
  const runnable = chosen.flatMap(({ row, why }) => (why ? [] : [row]));
  if (!runnable.length) throw new VgpuError('USAGE', `None of the chosen rows can run here, as ${chosen[0]?.why}.`);
  if (options.baseline)
    checkBaseline(
      options.baseline,
      site.simulated,
      runnable.map(({ id }) => id),
    );

  const rows: RowResult[] = [];
  const soFar = (): BenchResult => {
    const result: BenchResult = {
      format: 1,
      simulated: site.simulated,
      hardware: hardwareOf(site),
      subjects: subjects.map(({ name, sha256 }) => ({ name, sha256 })),
      rows: rows.map((row) => ({ ...row, verdict: verdictOf(row, rows) })),
      skipped: chosen.flatMap(({ row, why }) => (why ? [{ id: row.id, why }] : [])),
    };
    return options.baseline ? { ...result, comparison: compare(result, options.baseline) } : result;
  };
  for (const row of runnable) {
    options.onRow?.(row.title, rows.length, runnable.length);
    rows.push(await measureRow(row, subjects, site, options));
    options.onResult?.(soFar());
  }
  return soFar();
}

/** False if vgpu-ctl regressed, or if a row could not measure it. A missed target or a peer's failure is only shown. */
export function benchPassed({ rows, comparison }: BenchResult): boolean {
  return rows.every(({ cells }) => cells[OURS]?.outcome === 'ok') && !comparison?.regressions.length;
}
