import type { Stage, StageName } from '../types';
import { bench } from './bench';
import { frameworks } from './frameworks';
import { graphics } from './graphics';
import { probe } from './probe';
import { scenarios } from './scenarios';

export const STAGES: Record<StageName, Stage> = { probe, frameworks, graphics, scenarios, bench };
