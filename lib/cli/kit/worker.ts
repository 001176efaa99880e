// The process that one stage runs in. Its argument is an `Order`, and it writes an `Update` on each line.
import { VgpuError } from '../../core/errors';
import { STAGES } from '../../diagnostics/kit/stages';
import type { Order, Update } from '../../diagnostics/kit/types';
import { describeRow } from '../render/bench';
import { benchFiles } from '../render/bench-files';

async function main(order: Order): Promise<void> {
  const send = (update: Update): unknown => process.stdout.write(`${JSON.stringify(update)}\n`);
  try {
    await STAGES[order.stage].run({ ...order, send, describeRow, benchFiles });
  } catch (error) {
    console.error(error instanceof VgpuError ? error.message : error);
    process.exitCode = 1;
  }
  process.stdout.write('', () => process.exit());
}

void main(JSON.parse(process.argv[2] as string));
