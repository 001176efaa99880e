import { type Command, Option } from 'commander';
import { VgpuError } from '../../core/errors';
import type { Layout } from '../../replication/layout';
import { planFile } from '../../replication/plan-file';
import { planLayout, type ReplicationReport } from '../../replication/planner';
import { type PolicyName, policyNames } from '../../replication/policies';
import { backends } from '../../replication/scene';
import { addJsonOption } from '../options';
import { note, printResult } from '../output';
import { renderPlan } from '../render/plan';

interface PlanOptions extends Partial<Layout> {
  strict?: true | string;
  json?: boolean;
}

const LAYOUT_OPTIONS = ['variants', 'envs', 'shared', 'backend', 'kit', 'replicatePhysics'] as const;

async function plan(file: string | undefined, options: PlanOptions, command: Command): Promise<ReplicationReport> {
  const { variants, envs } = options;
  if (file === undefined) {
    if (variants !== undefined && envs !== undefined) return planLayout({ ...options, variants, envs });
    throw new VgpuError('USAGE', 'give a clone plan, as `plan FILE`, or a layout, as `plan --variants N --envs M`');
  }
  if (LAYOUT_OPTIONS.some((name) => command.getOptionValueSource(name) === 'cli')) {
    throw new VgpuError('USAGE', "give a file or a layout's options, not both: a file holds its own settings");
  }
  return planFile(file);
}

/** In `plan --strict FILE`, the file arrives as the option's value. */
function fileAndPolicy(
  file: string | undefined,
  { strict, variants }: PlanOptions,
): { file?: string; strict?: true | PolicyName } {
  if (typeof strict !== 'string') return { file, strict };
  const policy = policyNames.find((name) => name === strict.trim().toLowerCase());
  if (policy) return { file, strict: policy };
  if (file === undefined && variants === undefined) return { file: strict, strict: true };
  throw new VgpuError('USAGE', `'${strict}' is not a policy; give --strict one of ${policyNames.join(', ')}, or none`);
}

function lowerCase(option: Option): Option {
  const check = option.parseArg;
  return option.argParser((text: string, previous: unknown) => check?.(text.trim().toLowerCase(), previous));
}

export function define(command: Command): void {
  addJsonOption(command)
    .description("tell whether an Isaac Lab scene is exposed to PhysX's multi-GPU replication crash")
    .argument('[file]', 'a clone plan as JSON; - for standard input')
    .option('--variants <n>', 'in place of a file: the variants of one asset', Number)
    .option('--envs <n>', 'the envs in one process', Number)
    .option('--shared <n>', 'assets that are the same in every env, such as a robot', Number)
    .addOption(lowerCase(new Option('--backend <name>', 'the physics backend (default: physx)').choices(backends)))
    .option('--kit', 'Newton runs under Kit')
    .option('--no-replicate-physics', 'as with replicate_physics=False')
    .option(
      '--strict [policy]',
      `exit with 1 if exposed under this policy (${policyNames.join(', ')}) or any, or if an asset goes missing`,
    )
    .action(async (operand: string | undefined, options: PlanOptions) => {
      const { file, strict } = fileAndPolicy(operand, options);
      const report = await plan(file, options, command);
      if (report.unknownKeys.length > 0) note(`ignored unknown keys: ${report.unknownKeys.slice(0, 10).join(', ')}`);
      printResult(options, report, renderPlan);

      if (!strict) return;
      const exposed = strict === true ? report.exposed : report.policies[strict].exposed;
      if (exposed || report.uncloned.some((asset) => asset.missingCopies > 0)) process.exitCode = 1;
    });
}
