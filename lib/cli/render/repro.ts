import { formatSize, plural, safeText, shellQuote } from '../../core/text';
import { outcomes } from '../../diagnostics/repro/classify';
import type { CommandRepro, CommandRun } from '../../diagnostics/repro/command';
import type { Comparison, RateComparison } from '../../diagnostics/repro/comparison';
import type { ReproResult } from '../../diagnostics/repro/result';
import type { Rate } from '../../diagnostics/repro/statistics';
import { formatTable, paragraphs } from './layout';

const LOGS_LISTED = 10;

/** `renderTargets` and `heap-corruption` as words. */
function words(name: string): string {
  return name.replace(/-|(?=[A-Z])/g, ' ').toLowerCase();
}

export function renderRepro(result: ReproResult): string {
  const { repro, verdict, reason, peakBytes, refusals } = result;
  const headline = `${verdict.toUpperCase()}  repro ${repro}: ${safeText(reason) || 'the limit held, and nothing crashed'}`;
  const facts = formatTable([
    ['shim', result.shim],
    ['limit', formatSize(result.limitBytes)],
    ['peak', peakBytes === null ? 'unknown' : `${formatSize(peakBytes)}, by the driver`],
    ['refusals', refusals ?? 'unknown'],
    ...Object.entries(result.counts).map(([name, count]) => [words(name), count]),
    ['seed', result.seed],
  ]);
  const output = result.output.map((line) => `  ${safeText(line)}`);
  return paragraphs(
    [headline],
    [facts],
    result.notes.map(safeText),
    output.length > 0 ? ['Its last output:', ...output] : [],
  );
}

function percent(fraction: number): string {
  return `${Number((100 * fraction).toPrecision(fraction < 0.1 ? 2 : 3))}%`;
}

function describeRate({ count, runs, rate, low, high }: Rate): string {
  return `${count}/${runs}  ${percent(rate)} (${percent(low)} to ${percent(high)})`;
}

function describeP({ pValue }: RateComparison): string {
  return pValue < 0.001 ? 'p < 0.001' : `p = ${Number(pValue.toPrecision(2))}`;
}

function describeEffect({ shimEffect, failures, outcomes: byOutcome }: Comparison): string {
  const differing = outcomes.filter((outcome) => byOutcome[outcome].differs).map(words);
  const p = describeP(failures);
  const byQuota = byOutcome['quota-refusal'].withShim.count > 0 ? ' The limit refused memory: raise it.' : '';
  return {
    'more-failures': `The shim makes a difference: more runs fail with it (${p}).${byQuota}`,
    'fewer-failures': `The shim makes a difference: fewer runs fail with it (${p}).`,
    'other-failures': `The shim makes a difference to how runs fail: ${differing.join(', ')}.${byQuota}`,
    'none-found': `These runs show no difference that the shim makes (${p}). The intervals show how large one could still be.${byQuota}`,
    'too-few-runs': `Too few runs to tell whether the shim makes a difference: that takes --runs 4 at least.${byQuota}`,
  }[shimEffect];
}

function describeProof({ proof, failures }: Comparison): string {
  if (!proof)
    return `No run failed. With the shim, the true failure rate is under ${percent(failures.withShim.high)} (95% confidence).`;
  const { cleanRuns, cleanRunsAtLowRate, failures: seen } = proof;
  return (
    `To prove a fix at 95% confidence takes ${plural(cleanRuns, 'clean run')} in a row, at the failure rate seen ` +
    `(${percent(seen.rate)}); ${cleanRunsAtLowRate} if the true rate is as low as ${percent(seen.low)}.`
  );
}

export function describeRun({ number, shim, outcome, seconds }: CommandRun, total: number): string {
  return `run ${number} of ${total}, ${shim ? 'with' : 'without'} the shim: ${words(outcome)} (${seconds.toFixed(1)} s)`;
}

export function renderCommandRepro(result: CommandRepro): string {
  const row = (name: string, { withShim, withoutShim }: RateComparison): string[] => [
    name,
    describeRate(withShim),
    describeRate(withoutShim),
  ];
  const seen = outcomes.filter((outcome) => outcome === 'clean' || result.runs.some((run) => run.outcome === outcome));
  const rates = formatTable([
    ['END', 'WITH THE SHIM (95% INTERVAL)', 'WITHOUT'],
    ...seen.map((outcome) => row(words(outcome), result.outcomes[outcome])),
    ...(seen.length > 2 ? [row('any failure', result.failures)] : []),
  ]);

  // The first run of each outcome is listed before any other, so that a rare outcome is not cut off.
  const failed = result.runs.filter((run) => run.log);
  const firsts = seen.flatMap((outcome) => failed.find((run) => run.outcome === outcome) ?? []);
  const listed = [...new Set([...firsts, ...failed])].slice(0, LOGS_LISTED).sort((a, b) => a.number - b.number);
  const logs = formatTable(
    listed.map((run) => [run.log?.split('/').at(-1) ?? '', words(run.outcome), run.evidence]),
    '  ',
  );
  const more = failed.length > listed.length ? [`  ... and ${failed.length - listed.length} more`] : [];
  const heap = seen.includes('heap-corruption')
    ? ["Heap corruption is in the host's memory. For Isaac Lab, check the scene with: vgpu-ctl plan"]
    : [];

  return paragraphs(
    [
      `${plural(result.runs.length, 'run')} of ${safeText(result.command.map(shellQuote).join(' '))}${result.interrupted ? ', interrupted' : ''}`,
    ],
    [rates],
    [describeEffect(result), describeProof(result), ...heap, ...result.notes.map(safeText)],
    result.logFolder ? [`Logs of the failing runs, in ${safeText(result.logFolder)}:`, logs, ...more] : [],
  );
}
