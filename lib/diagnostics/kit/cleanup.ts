// `cleanup FOLDER` waits for the run to end, by SIGKILL too, and then ends its processes and removes its workspace.
// Each line of its input is the process group of the stage that is running, or empty between stages.
import { rmSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { endTree } from '../../harness/process-tree';

const folder = process.argv[2] as string;
let leader: number | undefined;

createInterface(process.stdin)
  .on('line', (line: string): void => {
    leader = Number(line) || undefined;
  })
  .on('close', async (): Promise<void> => {
    await endTree(`TMPDIR=${folder}/`, leader);
    rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
  });
