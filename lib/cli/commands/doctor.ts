import type { Command } from 'commander';
import { addJsonOption, addSimulateOption, type SharedOptions } from '../options';
import { printResult } from '../output';
import { renderDiagnosis } from '../render/doctor';

export function define(command: Command): void {
  addSimulateOption(addJsonOption(command))
    .description('find out whether a limit will hold here, by trying one')
    .option('--device <card>', "the card to try, by index or UUID (default: CUDA's first)")
    .action(async (options: SharedOptions & { device?: string }) => {
      const { doctor } = await import('../../diagnostics/doctor');
      const diagnosis = await doctor(options);
      printResult(options, diagnosis, renderDiagnosis);
      if (!diagnosis.holds) process.exitCode = 1;
    });
}
