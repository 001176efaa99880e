import * as command from '../commands/run';
import { start } from '../program';

start(['run'], () => command);
