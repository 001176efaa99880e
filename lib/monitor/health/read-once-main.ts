// The process that readOnce() forks. Its arguments are the library and the deadline; it sends one ReadResult.
import { connect } from './nvml';
import type { ReadResult } from './read-once';

function finish(result: ReadResult): void {
  process.send?.(result, () => process.exit());
}

async function main(library: string, deadlineMs: number): Promise<void> {
  const nvml = connect(library);
  setTimeout(() => finish({ readings: [], hungCall: nvml.currentCall() }), deadlineMs);
  const opened = await nvml.open(true);
  const { readings, failure } = opened.failure ? opened : await nvml.inspect([]);
  finish({ readings, failure });
}

void main(String(process.argv[2]), Number(process.argv[3]));
