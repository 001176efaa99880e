// The process that readOnce() forks. Its arguments are the library, the deadline and, to read the cards' use, a list of
// those to skip. It sends one ReadResult.
import { connect } from './nvml';
import type { ReadResult } from './read-once';

function finish(result: ReadResult): void {
  process.send?.(result, () => process.exit());
}

async function main(library: string, deadlineMs: number, skip?: number[]): Promise<void> {
  const nvml = skip ? connect(library, 0) : connect(library);
  setTimeout(() => finish({ readings: [], hungCall: nvml.currentCall() }), deadlineMs);
  const opened = await nvml.open(!skip?.length);
  const { readings, failure } = opened.failure ? opened : await nvml.inspect(skip ?? [], skip !== undefined);
  finish({ readings, failure });
}

void main(String(process.argv[2]), Number(process.argv[3]), process.argv[4] && JSON.parse(process.argv[4]));
