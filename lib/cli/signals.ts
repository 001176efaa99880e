export const STOP_SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;

/** Children are in sessions of their own, so a signal first aborts `job`, which ends them. Then it ends this process. */
export async function interruptibly(job: (signal: AbortSignal) => Promise<void>): Promise<void> {
  const controller = new AbortController();
  const stop = (name: NodeJS.Signals): void => controller.abort(name);
  for (const name of STOP_SIGNALS) process.on(name, stop);
  try {
    await job(controller.signal);
  } catch (error) {
    if (!controller.signal.aborted) throw error;
  } finally {
    for (const name of STOP_SIGNALS) process.off(name, stop);
  }
  if (controller.signal.aborted) process.stdout.write('', () => process.kill(process.pid, controller.signal.reason));
}
