/** `USAGE` is the caller's mistake (exit status 2). Any other code is a failure (exit status 1). */
export type VgpuErrorCode = 'USAGE' | 'TIMEOUT' | 'NO_DRIVER' | 'NO_DEVICE' | 'SETTINGS' | 'LEDGER' | 'NVML' | 'FAILED';

/** The one error that the API throws. Its message names the cause and the fix. */
export class VgpuError extends Error {
  override readonly name: string = 'VgpuError';
  readonly code: VgpuErrorCode;

  constructor(code: VgpuErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

/** The call's result, or undefined if it throws a VgpuError. Any other error is a bug, and goes on up. */
export function tryCall<Result>(call: () => Result): Result | undefined {
  try {
    return call();
  } catch (error) {
    if (error instanceof VgpuError) return undefined;
    throw error;
  }
}

/** The result of a call on files or processes, or undefined if it fails: they may have gone, or be another user's. */
export function trySystem<Result>(call: () => Result): Result | undefined {
  try {
    return call();
  } catch {
    return undefined;
  }
}
