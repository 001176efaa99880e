import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { VgpuError } from '../core/errors';
import { safeText } from '../core/text';
import type { ClonePlan } from './clone-plan';
import { planReplication, type ReplicationReport } from './planner';

const MAX_PLAN_MIB = 320;

function checkSize(bytes: number): void {
  if (bytes > MAX_PLAN_MIB * 2 ** 20) {
    throw new Error(`it is over the limit of ${MAX_PLAN_MIB} MiB; write the mask as 0 and 1, without indentation`);
  }
}

async function readText(path: string): Promise<string> {
  if (path !== '-') checkSize((await stat(path)).size);
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of path === '-' ? process.stdin : createReadStream(path, { highWaterMark: 4 << 20 })) {
    bytes += chunk.length;
    checkSize(bytes);
    chunks.push(chunk);
  }
  return new TextDecoder().decode(Buffer.concat(chunks));
}

function parse(text: string): ClonePlan {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Error(
      `it is not JSON in UTF-8 (${safeText((error as Error).message)}); write it with Python's json.dump`,
    );
  }
}

/** Plans the JSON file at `path`, or standard input for `-`. */
export async function planFile(path: string): Promise<ReplicationReport> {
  const name = path === '-' ? 'standard input' : path;
  const plan = await readText(path)
    .then(parse)
    .catch((cause: Error) => {
      throw new VgpuError('USAGE', `cannot read a clone plan from ${name}: ${cause.message}`, { cause });
    });
  try {
    return planReplication(plan);
  } catch (cause) {
    throw cause instanceof VgpuError ? new VgpuError(cause.code, `${name}: ${cause.message}`, { cause }) : cause;
  }
}
