// For the kit: each test's result as a line of JSON as it ends, then a null. lib/diagnostics/kit/stages/tests.ts reads them.
const send = (kit: object | null) => console.log(JSON.stringify({ kit }));

/** A test that can't start a tool, such as a compiler, has shown nothing about the shim. */
function sendErrors(name: string, errors, figures?: object): void {
  const [{ code, syscall, path }] = errors;
  if (code === 'ENOENT' && syscall?.startsWith('spawn') && !path.includes('/'))
    send({ name, outcome: 'not run', detail: `this machine has no ${path}` });
  else {
    const explain = ({ message, diff, stack }) => [message, diff, stack?.match(/test\/\S+:\d+/)?.[0]].filter(Boolean);
    send({ name, outcome: 'failed', detail: errors.flatMap(explain).join('\n'), figures });
  }
}

export default class KitReporter {
  private readonly seen = new Map<string, number>();

  onUserConsoleLog({ content }): void {
    process.stderr.write(content);
  }

  onTestCaseResult(test): void {
    const { state, errors, note = 'it is not for a GPU, or needs a tool that is absent' } = test.result();
    const count = (this.seen.get(test.fullName) ?? 0) + 1;
    this.seen.set(test.fullName, count);
    const name = count > 1 ? `${test.fullName} (${count})` : test.fullName;
    const { detail, figures } = test.meta();
    if (state === 'failed') sendErrors(name, errors, figures);
    else if (state === 'passed') send({ name, outcome: 'passed', detail, figures });
    else if (!note.startsWith('needs the simulator')) send({ name, outcome: 'not run', detail: note });
  }

  onTestRunEnd(modules, unhandled): void {
    const suites = modules.flatMap((module) => [module, ...module.children.allSuites()]);
    const errors = [...suites.flatMap((suite) => suite.errors()), ...unhandled];
    if (errors.length) sendErrors('outside any test', errors);
    if (modules.length) send(null);
  }
}
