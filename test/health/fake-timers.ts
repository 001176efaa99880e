// Stands in for node:timers/promises, since vitest's clock fakes only the global timers.
export const setTimeout = (ms: number, value: unknown, { signal }: { signal: AbortSignal }) =>
  new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const abort = () => {
      clearTimeout(timer);
      reject(signal.reason);
    };
    const timer = globalThis.setTimeout(() => {
      signal.removeEventListener('abort', abort);
      resolve(value);
    }, ms);
    signal.addEventListener('abort', abort);
  });
