// The process behind readOnce(): `node read-once-main.js LIBRARY DEADLINE_MS` prints one ReadResult.
import { writeSync } from 'node:fs';
import { connect } from './nvml';
import type { ReadResult } from './read-once';

function finish(readOnce: ReadResult): void {
  writeSync(1, `${JSON.stringify(readOnce)}\n`);
  process.exit();
}

async function main(library: string, deadlineMs: number): Promise<void> {
  const nvml = connect(library);
  setTimeout(() => finish({ readings: [], hungCall: nvml.currentCall() }), deadlineMs);
  const opened = await nvml.open(true);
  const { readings, failure } = opened.failure ? opened : await nvml.inspect([]);
  finish({ readings, failure });
}

void main(String(process.argv[2]), Number(process.argv[3]));
