// The process behind survey(): `node survey-main.js LIBRARY DEADLINE_MS` prints one Survey.
import { writeSync } from 'node:fs';
import { connect } from './nvml';
import type { Survey } from './survey';

function finish(survey: Survey): void {
  writeSync(1, `${JSON.stringify(survey)}\n`);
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
