import * as command from '../commands/set-limit';
import { start } from '../program';

start(['set-limit'], () => command);
