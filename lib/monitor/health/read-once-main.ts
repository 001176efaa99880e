// The process that readOnce() forks. Its argument is a ReadRequest in JSON, and it sends one ReadResult.
import { addon } from '../../core/addon';
import { connect } from './nvml';
import type { ReadRequest, ReadResult } from './read-once';

function finish(result: ReadResult): void {
  process.send?.(result, () => process.exit());
}

async function main({ parent, library, deadlineMs, skip }: ReadRequest): Promise<void> {
  addon().endWithParent(parent);
  const nvml = skip ? connect(library, 0) : connect(library);
  setTimeout(() => finish({ readings: [], hungCall: nvml.currentCall() }), deadlineMs);
  const opened = await nvml.open();
  const { readings, failure } = opened.failure ? opened : await nvml.inspect(skip ?? [], skip !== undefined);
  finish({ readings, failure });
}

void main(JSON.parse(String(process.argv[2])));
