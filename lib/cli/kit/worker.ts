// The process that one stage runs in. It takes an `Order`, and sends `Update`s.
import { VgpuError } from '../../core/errors';
import { STAGES } from '../../diagnostics/kit/stages';
import type { Order, Update } from '../../diagnostics/kit/types';
import { describeRow } from '../render/bench';
import { benchFiles } from '../render/bench-files';

process.once('message', async (order: Order): Promise<void> => {
  let sent: Promise<unknown> | undefined;
  const send = (update: Update): void => {
    sent = new Promise((resolve) => process.send?.(update, undefined, undefined, resolve));
  };
  let status = 0;
  try {
    await STAGES[order.stage].run({ ...order, send, describeRow, benchFiles });
  } catch (error) {
    console.error(error instanceof VgpuError ? error.message : error);
    status = 1;
  }
  await sent;
  process.exit(status);
});
