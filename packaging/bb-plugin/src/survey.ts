// Reads what BB has of BB Box's machines and threads.

import type { Bb, Host, Thread } from "./bb.ts";
import { FOR_THREAD, LASTING } from "./providers.ts";

const PAGE = 100;
const WORKING = ["pending", "starting", "active", "stopping"];

export interface Machine {
  id: string;
  enrolment: unknown;
  active: boolean;
  connected: boolean;
  threads: { thread: string; working: boolean }[];
  terminals: number;
}

/** It throws if any part cannot be read: half a list would make a box look unused. */
export async function readMachines(bb: Bb): Promise<Machine[]> {
  const isOurs = (host: Host): boolean =>
    [LASTING, FOR_THREAD].includes(host.machineProviderId ?? "") &&
    host.lifecycle.phase !== "destroyed";
  const hosts = (await bb.sdk.hosts.list({ includeCreating: true })).filter(isOurs);
  const machines = await Promise.all(hosts.map((host) => readMachine(bb, host)));
  return machines.filter((machine) => machine.enrolment !== null);
}

async function readMachine(bb: Bb, host: Host): Promise<Machine> {
  const threads = await threadsOn(bb, host.id);
  const scopes = [
    { kind: "host_path", hostId: host.id },
    ...threads.map((thread) => ({ kind: "thread", threadId: thread.id })),
  ];
  const active = host.lifecycle.phase === "active";
  const lists = await Promise.all(
    active ? scopes.map((scope) => bb.sdk.terminals.list({ scope })) : [],
  );
  const open = lists
    .flatMap((list) => list.sessions)
    .filter((session) => session.status !== "exited");
  return {
    id: host.id,
    enrolment: await bb.experimental_machines.getResource(host.id),
    active,
    connected: host.status === "connected",
    threads: threads.map((thread) => ({
      thread: thread.id,
      working: WORKING.includes(thread.status),
    })),
    terminals: new Set(open.map((session) => session.id)).size,
  };
}

async function threadsOn(bb: Bb, hostId: string): Promise<Thread[]> {
  const threads: Thread[] = [];
  for (let offset = 0; offset === threads.length; offset += PAGE) {
    threads.push(
      ...(await bb.sdk.threads.list({
        hostId,
        archived: false,
        includeHidden: true,
        limit: PAGE,
        offset,
      })),
    );
  }
  return threads;
}

/** A thread for which BB gives an error is left out. */
export async function readThreads(
  bb: Bb,
  names: Set<string>,
): Promise<{ thread: string; state: string }[]> {
  const stateOf = (threadId: string): Promise<string[]> =>
    bb.sdk.threads.get({ threadId }).then(
      (thread) => [thread.archivedAt || thread.deletedAt ? "ended" : "live"],
      (error) => (error?.code === "thread_not_found" ? ["missing"] : []),
    );
  const read = [...names].map(async (thread) =>
    (await stateOf(thread)).map((state) => ({ thread, state })),
  );
  return (await Promise.all(read)).flat();
}
