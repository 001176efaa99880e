// One run of the kit: checks what it was asked, then runs the stages in turn and records all that they send.
import { readFileSync } from 'node:fs';
import { availableParallelism, release } from 'node:os';
import { join } from 'node:path';
import { VgpuError } from '../../core/errors';
import { packageRoot } from '../../core/paths';
import { keepCardAwake } from '../../harness';
import { stageBudgetMs } from './budget';
import { findCard } from './card';
import { ResultsFolder } from './folder';
import { STAGES } from './stages';
import { checkBenchOptions } from './stages/bench';
import type {
  Check,
  Frontend,
  KitCard,
  KitOptions,
  Order,
  Results,
  StageName,
  StageRecord,
  Update,
  Verdict,
} from './types';
import { verdictOf } from './verdict';
import { Workspace } from './workspace';

const DETAIL_CHARACTERS = 2000;
const LOG_SAVE_MS = 2000;
/** Checks of a stage as a whole. They are no part of it, so a later run does not replace them. */
const WHOLE = 'the stage';

interface Run {
  workspace: Workspace;
  folder: ResultsFolder;
  results: Results;
  frontend: Frontend;
  /** Its reason is the name of a signal. */
  interrupt: AbortSignal;
}

/** The chosen parts that no earlier run into this folder has finished. */
function partsToRun(name: StageName, { shards }: KitOptions, { earlier, path }: ResultsFolder): string[] {
  const all = STAGES[name].parts();
  const chosen = name === 'scenarios' && shards ? shards : all;
  const unknown = chosen.find((part) => !all.includes(part));
  if (unknown !== undefined)
    throw new VgpuError('USAGE', `there is no shard '${unknown}'. Choose from: ${all.join(', ')}`);
  const parts = (earlier?.stages[name]?.left ?? all).filter((part) => chosen.includes(part));
  if (parts.length) return parts;
  const what = chosen === all ? name : chosen.join(', ');
  throw new VgpuError(
    'USAGE',
    `${path} already holds the results of ${what}. Leave that out, or give a new folder to --out.`,
  );
}

function newResults({ simulate = false, profile }: KitOptions, card: KitCard): Results {
  const { version, commit } = JSON.parse(readFileSync(join(packageRoot, 'package.json'), 'utf8'));
  const { name: gpu, driver, cuda, totalBytes, freeBytes, ownFigures } = card;
  return {
    format: 1,
    simulated: simulate,
    profile,
    version,
    commit,
    gpu,
    driver,
    date: new Date().toISOString().slice(0, 10),
    machine: { cuda, totalBytes, freeBytes, ownFigures, kernel: release(), cores: availableParallelism() },
    stages: {},
  };
}

function saveResults({ folder, results, frontend }: Run): void {
  folder.save(results, frontend.summarise(results));
}

function addCheck(run: Run, record: StageRecord, check: Check): void {
  const others = record.checks.filter(({ part, name }) => part !== check.part || name !== check.name);
  record.checks = [...others, { ...check, detail: check.detail?.slice(0, DETAIL_CHARACTERS) }];
  if (check.outcome === 'failed') run.frontend.onFailure(check);
}

/** Runs it in a process tree of its own, and leaves nothing of that behind. */
async function runStage(run: Run, order: Order, record: StageRecord): Promise<void> {
  const { budgetMs } = order;
  const { workspace, folder, frontend, interrupt } = run;
  const started = performance.now() - record.seconds * 1000;
  const save = (): void => {
    record.seconds = Math.round(performance.now() - started) / 1000;
    saveResults(run);
  };
  const onLine = (update: Update): void => {
    if ('file' in update) folder.write(update.file, update.text);
    if ('check' in update) addCheck(run, record, update.check);
    if ('ended' in update) record.left = record.left.filter((part) => part !== update.ended);
    save();
  };

  frontend.onStageStart(order);
  folder.log(`== ${order.stage}\n`);
  record.checks = record.checks.filter(({ part }) => !order.parts.includes(part));
  record.cutOff = 'it was still running when this was written';
  save();

  const saving = setInterval(save, LOG_SAVE_MS);
  const worker = workspace.start([process.execPath, workspace.copyOf(frontend.worker), JSON.stringify(order)], {
    variables: { TMPDIR: workspace.subfolder(order.stage) },
    tree: true,
    timeoutMs: budgetMs,
    signal: interrupt,
    onLine,
    onText: (text) => folder.log(text),
  });
  workspace.cleanup.send(`${worker.pid}`);
  const { status, signal, hung } = await worker.ended;
  workspace.cleanup.send('');
  clearInterval(saving);

  record.cutOff = undefined;
  if (status !== 0 && interrupt.aborted) record.cutOff = `it was stopped by ${interrupt.reason}`;
  else if (hung) record.cutOff = `its ${Math.round(budgetMs / 1000)} s ran out`;
  else if (status !== 0) {
    const detail = signal ? `ended by ${signal}` : worker.stderr.slice(-DETAIL_CHARACTERS).trim();
    addCheck(run, record, { part: WHOLE, name: 'its end', outcome: 'failed', detail });
  }
  save();
}

/** Resolves to the verdict of each stage. */
export async function runKit(names: StageName[], options: KitOptions, frontend: Frontend): Promise<Verdict[]> {
  const folder = await ResultsFolder.open(options.out);
  const plan = names.map((stage) => ({ stage, parts: partsToRun(stage, options, folder) }));
  const workspace = new Workspace();
  try {
    workspace.prepare(options.profile);
    folder.hide(join(packageRoot, '..'), 'KIT');
    folder.hide(workspace.folder, 'WORKSPACE');
    const { machine } = workspace;
    keepCardAwake(workspace);
    const card = await findCard(workspace);
    checkBenchOptions(options, card);
    const fresh = newResults(options, card);
    folder.refuseToMix(fresh);

    const results = folder.earlier ?? fresh;
    const run: Run = { workspace, folder, results, frontend, interrupt: frontend.listen() };
    const steps = plan.map((step) => {
      const record = results.stages[step.stage] ?? { seconds: 0, left: STAGES[step.stage].parts(), checks: [] };
      record.cutOff ??= 'it was not started';
      results.stages[step.stage] = record;
      return { order: { ...step, options, card }, record };
    });
    saveResults(run);
    frontend.onStart(results);

    let overasks = 0;
    for (const [index, { order, record }] of steps.entries()) {
      if (run.interrupt.aborted) break;
      const later = names.slice(index + 1).map((name) => STAGES[name]);
      const budgetMs = stageBudgetMs(STAGES[order.stage], later, options.minutes, performance.now());
      await runStage(run, { ...order, budgetMs }, record);
      if (machine) {
        const more = (machine.truth().cards[0]?.managedOverasks ?? 0) - overasks;
        overasks += more;
        results.managedOverasks = (results.managedOverasks ?? 0) + more;
        const detail = `${more} requests were for more than was free, which can hang a GPU`;
        if (more) addCheck(run, record, { part: WHOLE, name: 'managed memory', outcome: 'failed', detail });
        saveResults(run);
      }
      frontend.onStageEnd(order.stage, record);
    }
    return steps.map(({ record }) => verdictOf(record));
  } finally {
    await workspace.close();
  }
}
