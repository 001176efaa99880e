// The entry point behind bin/vgpu-ctl. Each file in ./commands is a command.
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { openStdout } from './output';
import { start } from './program';

const folder: string = join(__dirname, 'commands');

openStdout();
start(
  readdirSync(folder).flatMap((file) => /^([a-z-]+)\.js$/.exec(file)?.[1] ?? []),
  (name) => require(join(folder, name)),
);
