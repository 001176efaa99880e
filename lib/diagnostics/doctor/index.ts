import { DriverHang, HANG_FIX, tryListCards } from '../../core/cards';
import { formatSize } from '../../core/text';
import {
  type CudaDevice,
  driverFix,
  firstDevice,
  onStage,
  SOFTWARE_VULKAN_FIX,
  type Stage,
  type StageOptions,
} from '../repro/stage';
import { attempt, type Check, type CheckName, type Finding, fail, ok, skip } from './check';
import { checkLedger, checkPreloads, checkSettings, checkShim } from './setup';
import { BYPASS_FIX, checkCuda, checkVulkan } from './trials';

export type { Check, CheckName, CheckStatus } from './check';

export type DoctorOptions = StageOptions;

export interface Diagnosis {
  /** No check failed. */
  holds: boolean;
  checks: Check[];
}

const SETTINGS_FIX = 'Correct that value; docs/settings.md lists the forms.';
const LEDGER_FIX = 'Make that folder or file writable by this user, or set VGPU_HOME to a folder that is.';

function describeDevice({ name, uuid, totalBytes, cudaVersion }: CudaDevice): string {
  return `${name} with ${formatSize(totalBytes)}, CUDA ${Math.floor(cudaVersion / 1000)}.${(cudaVersion % 1000) / 10} (${uuid})`;
}

async function examine(stage: Stage, record: (name: CheckName, finding: Finding) => void): Promise<void> {
  const { target } = stage;
  let device: CudaDevice | undefined;
  const driver = async (): Promise<Finding> => {
    // The shim asks NVML too, so every trial would hang.
    if (tryListCards(target).error instanceof DriverHang) return fail(DriverHang.problem, HANG_FIX);
    device = await firstDevice(stage);
    return ok(describeDevice(device));
  };
  record('driver', await attempt(driver, driverFix(target.env)));
  record('shim', await attempt(() => checkShim(target), 'Do as that message says.'));
  record('settings', await attempt(() => checkSettings(target, device?.uuid), SETTINGS_FIX));
  record('ledger', await attempt(() => checkLedger(target), LEDGER_FIX));
  record('preloads', checkPreloads(target));

  /** Records a trial's two findings. If it breaks down, the one named `main` takes the blame. */
  async function trial<Name extends CheckName>(
    names: Name[],
    main: Name,
    run: (on: CudaDevice) => Promise<Record<Name, Finding>>,
  ): Promise<void> {
    let findings: Record<Name, Finding> | undefined;
    const outcome = await attempt(async () => {
      if (!device) return skip('it needs the driver');
      findings = await run(device);
      return findings[main];
    }, BYPASS_FIX);
    for (const name of names)
      record(name, findings?.[name] ?? (name === main ? outcome : skip(`it needs the ${main} check`)));
  }
  await trial(['cuda', 'nvml'], 'cuda', (on) => checkCuda(stage, on));
  await trial(['layer', 'vulkan'], 'vulkan', async (on) =>
    stage.mayHaveVulkan
      ? checkVulkan(stage, on)
      : { layer: skip('it needs Vulkan'), vulkan: skip('the simulator has no Vulkan of its own', SOFTWARE_VULKAN_FIX) },
  );
}

/** Finds out whether a limit will hold here, by trying one. */
export async function doctor(options: DoctorOptions = {}): Promise<Diagnosis> {
  const checks: Check[] = [];
  await onStage({ ...options, vulkan: true }, (stage) =>
    examine(stage, (name, finding): void => {
      checks.push({ name, ...finding });
    }),
  );
  return { holds: checks.every((check) => check.status !== 'fail'), checks };
}
