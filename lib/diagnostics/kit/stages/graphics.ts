import { spawnSync } from 'node:child_process';
import { VgpuError } from '../../../core/errors';
import { cliPath } from '../../../core/paths';
import type { TargetOptions } from '../../../core/target';
import { formatSize } from '../../../core/text';
import { softwareVulkan } from '../../../harness/vulkan';
import type { Diagnosis } from '../../doctor';
import { describeEgl, EglMissing, tryEgl } from '../../repro/egl';
import type { ReproResult } from '../../repro/result';
import type { Finding, Job, Stage } from '../types';
import { graphicsEnvironment, hasNvidiaVulkan } from './loaders';

type Target = Required<TargetOptions>;

/** A repro that hangs must leave time for the others. */
const REPRO = ['--seed', '1', '--timeout', '40'];
const OPTIX_MISSING = /no OptiX|has no ABI|nvoptix.bin is missing/;

/** As a user runs it. */
function command<Result>({ simulate, env }: Target, ...args: string[]): Result {
  const { stdout, stderr } = spawnSync(cliPath, [...args, '--json', ...(simulate ? ['--simulate'] : [])], {
    env,
    encoding: 'utf8',
  });
  if (!stdout) throw new VgpuError('FAILED', stderr.trim().replace(/^vgpu-ctl: /, ''));
  return JSON.parse(stdout);
}

async function repro(target: Target, name: string): Promise<Finding> {
  const result = command<ReproResult>(target, 'repro', name, ...REPRO);
  const { verdict, reason, notes, output, limitBytes, peakBytes, refusals, counts } = result;
  const figures = { limitBytes, peakBytes, refusals, ...counts };
  if (verdict !== 'pass')
    return { outcome: 'failed', detail: [`${verdict}: ${reason}`, ...output].join('\n'), figures };
  if (!refusals) return { outcome: 'failed', detail: 'it never reached its limit', figures };
  const peak = `It held ${formatSize(peakBytes ?? 0)} of ${formatSize(limitBytes)}.`;
  return { outcome: 'passed', detail: [peak, ...notes].join(' '), figures };
}

async function rtx(target: Target): Promise<Finding> {
  const found = await (target.simulate ? softwareVulkan : hasNvidiaVulkan)(target.env);
  if (found) return repro(target, 'rtx');
  const detail = target.simulate
    ? "Mesa's software Vulkan is absent"
    : "NVIDIA's Vulkan driver is absent. In a container, add graphics to NVIDIA_DRIVER_CAPABILITIES";
  return { outcome: 'not run', detail };
}

async function egl(target: Target, cuda: boolean): Promise<Finding> {
  const result = await tryEgl({ ...target, cuda });
  return { outcome: result.undercharged ? 'failed' : 'passed', detail: describeEgl(result), figures: result };
}

async function diagnose(target: Target): Promise<Finding> {
  const { holds, checks } = command<Diagnosis>(target, 'doctor');
  const remarks = checks.flatMap(({ name, status, detail }) =>
    status === 'ok' ? [] : `${name}, ${status}: ${detail}`,
  );
  return { outcome: holds ? 'passed' : 'failed', detail: remarks.join('; ') || undefined };
}

const PARTS: Record<string, (target: Target) => Promise<Finding>> = {
  optix: (target) => repro(target, 'optix'),
  rtx,
  'egl-with-cuda': (target) => egl(target, true),
  'egl-alone': (target) => egl(target, false),
  doctor: diagnose,
};

function findingOf(error: unknown): Finding {
  if (!(error instanceof VgpuError)) throw error;
  const missing = error instanceof EglMissing || OPTIX_MISSING.test(error.message);
  return { outcome: missing ? 'not run' : 'failed', detail: error.message };
}

async function run({ parts, options: { simulate = false }, send }: Job): Promise<void> {
  const target = { simulate, env: await graphicsEnvironment(simulate) };
  for (const [part, attempt] of Object.entries(PARTS)) {
    if (!parts.includes(part)) continue;
    send({ check: { part, name: part, ...(await attempt(target).catch(findingOf)) } });
    send({ ended: part });
  }
}

export const graphics: Stage = { minutes: 1.5, mostMinutes: 8, parts: () => Object.keys(PARTS), run };
