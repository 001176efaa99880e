import { VgpuError } from '../../core/errors';

export type CheckName =
  | 'driver'
  | 'shim'
  | 'settings'
  | 'ledger'
  | 'machine'
  | 'preloads'
  | 'manifests'
  | 'cuda'
  | 'nvml'
  | 'layer'
  | 'vulkan';

/** `warn`: the limit holds, but less well than it could. `skip`: it could not be tried. */
export type CheckStatus = 'ok' | 'warn' | 'fail' | 'skip';

export interface Finding {
  status: CheckStatus;
  detail: string;
  /** Every `fail` and `warn` has one. */
  fix: string | null;
}

export interface Check extends Finding {
  name: CheckName;
}

export function ok(detail: string): Finding {
  return { status: 'ok', detail, fix: null };
}

export function warn(detail: string, fix: string): Finding {
  return { status: 'warn', detail, fix };
}

export function fail(detail: string, fix: string): Finding {
  return { status: 'fail', detail, fix };
}

export function skip(detail: string, fix: string | null = null): Finding {
  return { status: 'skip', detail, fix };
}

/** A check that throws has failed, and the others still run. */
export async function attempt(check: () => Finding | Promise<Finding>, fix: string): Promise<Finding> {
  try {
    return await check();
  } catch (error) {
    if (error instanceof VgpuError || (error instanceof Error && 'syscall' in error)) return fail(error.message, fix);
    throw error;
  }
}
