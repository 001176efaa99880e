import { cliPath } from '../../../core/paths';
import type { Sandbox } from '../../../harness';
import type { Measurement } from '../statistics';
import type { Target } from '../types';
import type { Row } from './row';

/** These slow every start of Node, which would flatter a comparison with it. */
export const PLAIN_NODE: NodeJS.ProcessEnv = { NODE_OPTIONS: undefined, NODE_EXTRA_CA_CERTS: undefined };

/** From the spawn to the exit, on the wall clock. */
export async function timeProgram(sandbox: Sandbox, argv: string[]): Promise<number> {
  const start = process.hrtime.bigint();
  await sandbox.start(argv, { variables: PLAIN_NODE }).finish();
  return Number(process.hrtime.bigint() - start);
}

function command(id: string, title: string, args: string[], reference: string[], target: Target): Row {
  return {
    id,
    title,
    section: 'commands',
    unit: 'ns',
    added: true,
    resolution: 3e6,
    subjects: 'plain and ours',
    target,
    measure: async ({ sandbox, library, simulated }): Promise<Measurement> => {
      const argv = library ? [cliPath, id, ...(simulated ? ['--simulate'] : []), ...args] : reference;
      // The first run makes the group's files.
      await timeProgram(sandbox, argv);
      return { value: await timeProgram(sandbox, argv) };
    },
  };
}

const NODE: string[] = ['node', '-e', '0'];

export const commandRows: Row[] = [
  command('status', 'status, against node -e 0', [], NODE, { timesPlain: 2 }),
  command('set-limit', 'set-limit, against node -e 0', ['1GiB'], NODE, { timesPlain: 2 }),
  command('run', 'run --memory 1GiB -- true, against true', ['--memory', '1GiB', '--', 'true'], ['true'], {
    atMost: 100e6,
  }),
];
