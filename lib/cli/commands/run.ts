import { accessSync, constants, statSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import type { Command } from 'commander';
import { addon } from '../../core/addon';
import { VgpuError } from '../../core/errors';
import { packageRoot } from '../../core/paths';
import { safeText } from '../../core/text';
import { findPath } from '../../quota/groups/path';
import { type Bypass, findBypass } from '../../quota/launch/bypass';
import { prepare } from '../../quota/launch/prepare';
import type { LaunchRecord } from '../../quota/launch/report';
import { type Caller, execScript, readCaller } from '../../quota/launch/shell';
import type { EnvironmentOptions } from '../../quota/launch/types';
import { toVariables } from '../../quota/limits/values';
import type { AfterRun } from '../after-run';
import { addLaunchOptions } from '../options';
import { note } from '../output';

interface RunOptions extends EnvironmentOptions {
  report?: string;
  strict?: boolean;
}

/** Checked before the command starts, so that a bad path does not cost the report of a long run. */
function writablePath(file: string): string {
  const path: string = file === '-' ? '/dev/stdout' : resolve(file);
  if (/^\/dev\/(std|fd\/)/.test(path)) return path; // the command's descriptors, which are not this process's
  try {
    const found = statSync(path, { throwIfNoEntry: false });
    if (found?.isDirectory()) throw Object.assign(new Error(), { code: 'EISDIR' });
    accessSync(found ? path : dirname(path), constants.W_OK);
    return path;
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    throw new VgpuError('USAGE', `cannot write the report to ${path} (${code}); name a file in a writable folder`);
  }
}

/** The general limits of the command's groups, each over those of the group above it. */
function generalLimits({ place }: LaunchRecord): Record<string, string> {
  const entries = [...addon().environmentLimits(place.env), ...findPath(place).groups.flatMap(addon().getLimits)];
  return toVariables(entries.filter(({ card }) => card === null));
}

function run(command: string[], options: RunOptions): void {
  const [first = '', second] = command;
  if (second === '--' && /^[\d.]+\s*([kmgt]i?b?|%)$/i.test(first))
    throw new VgpuError('USAGE', `a limit needs its option here: vgpu-ctl run --memory ${first} -- COMMAND`);
  const caller: Caller = readCaller();
  const reportPath: string | null = options.report === undefined ? null : writablePath(options.report);
  const measure: boolean = reportPath !== null || options.strict === true;
  const { changes, group, notes, record } = prepare(
    { ...options, env: caller.env, measure, ownerPid: caller.pid },
    true,
  );

  if (options.simulate) note('simulated GPU: the command will not see a real card.');
  if (record.ledger === group.ledger) {
    note(
      `running in group ${group.name}. To resize it: vgpu-ctl set-limit SIZE --group ${group.name}${options.simulate ? ' --simulate' : ''}`,
    );
  }
  for (const text of notes) note(text);

  const runWords: string[] = process.argv.slice(2, -command.length);
  const bypass: Bypass | undefined = findBypass({
    run: runWords.filter((word) => word !== '--'),
    command,
    env: caller.env,
    limits: () => generalLimits(record),
  });
  if (bypass) {
    note(`this command will not be limited: ${bypass.why}. Use this form instead:`);
    process.stderr.write(`  ${safeText(bypass.instead)}\n`);
  }

  const after: AfterRun = {
    record,
    group: group.name,
    simulate: !!options.simulate,
    reportPath,
    strict: !!options.strict,
  };
  const afterRunCommand: string[] = [
    process.execPath,
    join(packageRoot, 'dist', 'cli', 'after-run.js'),
    JSON.stringify(after),
  ];
  process.stdout.write(execScript(caller, changes, runWords.length, measure ? afterRunCommand : []));
}

export function define(command: Command): void {
  addLaunchOptions(command)
    .description("run a command under its group's limits, or with --memory or --compute under its own")
    .usage('[options] -- <command...>')
    .argument('<command...>', 'the program and its arguments')
    .option('--report <file>', 'at the end, write peaks and refusals there as JSON (- for stdout)')
    .option('--strict', 'fail if an allocation was refused, or if the shim never saw the GPU')
    .passThroughOptions()
    .action(run);
}
