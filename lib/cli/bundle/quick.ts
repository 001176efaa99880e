// The entry point for the commands that scripts call often. scripts/build.sh makes one file of it, since Node takes
// longer to find their two dozen modules than they take to run.
import * as run from '../commands/run';
import * as setLimit from '../commands/set-limit';
import * as status from '../commands/status';
import { type CommandModule, start } from '../program';

const COMMANDS: Record<string, CommandModule> = { run, 'set-limit': setLimit, status };

start(Object.keys(COMMANDS), (name) => COMMANDS[name] as CommandModule);
