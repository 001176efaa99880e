// What the commands that watch the cards share.
import type { Command } from 'commander';
import type { HealthChange, HealthOptions } from '../monitor/health';
import type { SharedOptions } from './options';
import { note, print } from './output';
import { renderChange } from './render/health';

export type WatchFlags = SharedOptions & HealthOptions;

export function addStateOption(command: Command): Command {
  return command.option(
    '--state <folder>',
    "the watcher's state folder (default: $VGPU_HEALTH_STATE, else the user's)",
  );
}

export function changePrinter(flags: WatchFlags): (change: HealthChange) => void {
  return (change) => (change.type === 'warning' ? note(change.detail) : print(renderChange(change, flags)));
}

export function stopOnSignal(service: { stop(): void }): void {
  for (const signal of ['SIGTERM', 'SIGINT']) process.once(signal, () => service.stop());
}
