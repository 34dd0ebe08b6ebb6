// Tells the controller what BB has, and does the duties in its answer.

import type { Bb } from "./bb.ts";
import { HostApp } from "./host-app.ts";
import { Failure, type Program } from "./program.ts";
import { type Enrolment, executorIn, LASTING } from "./providers.ts";
import { readMachines, readThreads } from "./survey.ts";

/** BB has no event for a machine that has become active. */
const SETTLING_MS = 1000;

interface Duties {
  enrol: Enrolment[];
  startDaemons: Enrolment[];
  remove: string[];
}

export class Reporter {
  private readonly bb: Bb;
  private readonly program: Program;
  private readonly hostApp: HostApp;
  private last: Promise<unknown> = Promise.resolve();
  private queued: Promise<void> | undefined;
  private readonly failures = new Map<string, string>();
  private readonly underWay = new Set<string>();
  private settling: NodeJS.Timeout | undefined;
  /** The service's. Without it, duties wait. */
  private signal: AbortSignal | undefined;

  constructor(bb: Bb, program: Program) {
    this.bb = bb;
    this.program = program;
    this.hostApp = new HostApp(bb);
  }

  readonly warn = (error: unknown): void => {
    if (!this.signal?.aborted) this.bb.log.warn(Failure.of(error).message);
  };

  workUntil(signal: AbortSignal): void {
    this.signal = signal;
  }

  /** Resolves after a report that began after this call. Reports never overlap. */
  now(): Promise<void> {
    this.queued ??= this.last.then(() => {
      this.queued = undefined;
      return this.report();
    });
    this.last = this.queued.catch(() => {});
    return this.queued;
  }

  soon(): void {
    if (this.signal && !this.signal.aborted) this.now().catch(this.warn);
  }

  enrolmentFailed(key: string, error: unknown): void {
    this.failures.set(key, Failure.of(error).message);
  }

  private async report(): Promise<void> {
    const { bb, program } = this;
    const app = this.hostApp.current(this.warn);
    const failures = [...this.failures].map(([key, why]) => ({ key, why }));
    const boxes = await program.call<{ thread: string | null }[]>("/v1/boxes/list", { all: true });
    const threads = await readThreads(bb, new Set(boxes.flatMap((box) => box.thread ?? [])));
    const machines = await readMachines(bb).catch(async (error) => {
      this.warn(error);
      await program.call("/v1/bb/report", { problem: Failure.of(error).message });
    });
    if (machines === undefined) return;
    const duties = await program.call<Duties>("/v1/bb/report", {
      machines,
      threads,
      failures,
      app,
    });
    for (const { key } of failures) this.failures.delete(key);

    clearTimeout(this.settling);
    if (this.signal === undefined || this.signal.aborted) return;
    this.carryOut(duties, this.signal);
    if (duties.enrol.length > 0 || machines.some((machine) => !machine.active)) {
      this.settling = setTimeout(() => this.soon(), SETTLING_MS).unref();
    }
  }

  private carryOut({ enrol, startDaemons, remove }: Duties, signal: AbortSignal): void {
    const { hosts } = this.bb.sdk;
    for (const { key } of enrol) {
      this.once(key, () =>
        hosts
          .experimental_create({ machineProviderId: LASTING, key, inputs: null, wait: false })
          .catch((error) => this.enrolmentFailed(key, error)),
      );
    }
    for (const { key, box } of startDaemons) {
      const [executor, report] = [executorIn(this.program, box), { step() {}, log() {} }];
      this.once(key, () =>
        this.bb.experimental_machines.bootstrap({ key, executor, report, signal }),
      );
    }
    for (const hostId of remove) this.once(hostId, () => hosts.delete({ hostId }));
  }

  private once(name: string, work: () => Promise<unknown>): void {
    if (this.underWay.has(name)) return;
    this.underWay.add(name);
    work()
      .catch(this.warn)
      .finally(() => this.underWay.delete(name));
  }
}
