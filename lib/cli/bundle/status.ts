import * as command from '../commands/status';
import { start } from '../program';

start(['status'], () => command);
