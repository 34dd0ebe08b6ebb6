// BB Box as a machine provider. There are two, as BB removes an ephemeral provider's machines once no
// thread needs them, and that must not happen to a box that was only enrolled.

import type { Bb, Executor, Failed, MachineProvider } from "./bb.ts";
import { INPUTS, type Inputs } from "./inputs.ts";
import { Failure, type Program } from "./program.ts";
import type { Reporter } from "./reporter.ts";

export const LASTING = "bb-box";
export const FOR_THREAD = "bb-box-new";

type Provider = MachineProvider<Inputs>;

export interface Enrolment {
  box: string;
  key: string;
}

export function executorIn(program: Program, box: string): Executor {
  return {
    exec: ({ command, stdin, timeoutMs, signal, onOutput }) =>
      program.run(
        ["run", box, "--timeout-seconds", `${Math.ceil(timeoutMs / 1000)}`, "--", ...command],
        {
          stdin,
          signal,
          onOutput,
        },
      ),
  };
}

function failed(error: unknown): Failed {
  const { message, next } = Failure.of(error);
  return { status: "failed", message: `${message}. ${next}` };
}

/** BB names no project to a provider, but the key of a thread's machine starts with that thread's ID. */
async function projectOf(bb: Bb, key: string): Promise<string | null> {
  const [threadId = key] = key.split(":");
  try {
    return (await bb.sdk.threads.get({ threadId })).projectId;
  } catch (error) {
    if ((error as { code?: string }).code === "thread_not_found") return null;
    throw error;
  }
}

export function registerProviders(bb: Bb, program: Program, reporter: Reporter): void {
  const removal = (path: string, body: object): ReturnType<Provider["remove"]> =>
    program.call(path, body).then(() => ({ status: "removed" }) as const, failed);

  const provider = (id: string, displayName: string, description: string): Provider => ({
    id,
    displayName,
    description,
    icon: "Box",
    ephemeral: id === FOR_THREAD,
    inputs: id === FOR_THREAD ? INPUTS : undefined,
    async create({ key, inputs, checkpoint, report, signal }) {
      try {
        report.step("Getting the box");
        const forThread = id === FOR_THREAD;
        const project = forThread ? await projectOf(bb, key) : null;
        const { name, enrolment } = await program.call<{ name: string; enrolment: Enrolment }>(
          "/v1/bb/machines/prepare",
          { key, forThread, project, image: inputs?.image },
          { signal },
        );
        await checkpoint(enrolment);
        const executor = executorIn(program, enrolment.box);
        await bb.experimental_machines.bootstrap({ key, executor, report, signal });
        return { status: "created", name, resource: enrolment };
      } catch (error) {
        reporter.enrolmentFailed(key, error);
        return failed(error);
      } finally {
        reporter.soon();
      }
    },
    remove: ({ hostId, resource }) =>
      removal("/v1/bb/machines/remove", { machine: hostId, enrolment: resource }),
    reconcileCleanup: ({ key }) => removal("/v1/bb/machines/abandon", { key }),
  });

  const description = "A fresh box, released when its threads have ended";
  bb.experimental_machines.register(
    provider(LASTING, "BB Box", "A box that stays until you remove it"),
  );
  bb.experimental_machines.register(provider(FOR_THREAD, "New box", description));
  bb.experimental_environments.register({
    id: FOR_THREAD,
    displayName: "New box",
    description,
    icon: "Box",
    machineProviderId: FOR_THREAD,
    environmentProviderId: "project-checkout",
  });
}
