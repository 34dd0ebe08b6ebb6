// Passes agents' tool calls to the controller, shows its forms and does its errands.

import { posix } from "node:path";
import type { Bb, ToolContext, ToolResult } from "./bb.ts";
import {
  type CallersFile,
  type Place,
  type Read,
  readForTool,
  withFiles,
  workspaceOf,
} from "./files.ts";
import { Failure, type Program, type ToolDefinition } from "./program.ts";
import type { Reporter } from "./reporter.ts";

type Answer = { text: string; isError: boolean };
type Form = { id: string; title: string; lines: string[]; timeoutSeconds: number };
type Copy = {
  kind: "copy";
  box: string;
  direction: "to_box" | "from_box";
  inBox: string;
  local: string;
};
type Fetch = { kind: "fetch"; box: string; snapshot: string; path: string; local: string };
type StartThread = { kind: "startThread"; machine: string; prompt: string; title: string | null };
type Step =
  | ({ step: "answer" } & Answer)
  | ({ step: "form" } & Form)
  | { step: "errand"; errand: Copy | Fetch | Read | StartThread; answer: Answer };

function failed(error: unknown): Step & Answer {
  return { step: "answer", text: `${Failure.of(error)}`, isError: true };
}

/** The command that does an errand, and the file of the workspace that it names. */
function lineFor(errand: Copy | Fetch): { words: string[]; files: CallersFile[] } {
  const { box, local: path } = errand;
  if (errand.kind === "fetch") {
    const words = ["snapshot", "get", `--to=${path}`, "--", box, errand.snapshot, errand.path];
    const name = posix.basename(errand.path);
    return { words, files: [{ word: 2, path, isWritten: true, name }] };
  }
  const isWritten = errand.direction === "from_box";
  const inBox = `${box}:${errand.inBox}`;
  const name = posix.basename(isWritten ? errand.inBox : path);
  return {
    words: ["copy", "--", ...(isWritten ? [inBox, path] : [path, inBox])],
    files: [{ word: isWritten ? 3 : 2, path, isWritten, name }],
  };
}

export function registerTools(
  bb: Bb,
  program: Program,
  reporter: Reporter,
  tools: ToolDefinition[],
): void {
  async function ask(
    { id, title, lines, timeoutSeconds }: Form,
    context: ToolContext,
  ): Promise<Step> {
    const { threadId, signal } = context;
    const form = { threadId, rendererId: "restore", title, payload: { title, lines } };
    const reply = await bb.ui.requestInput(
      { ...form, timeoutMs: timeoutSeconds * 1000 },
      { signal },
    );
    const yes = reply.outcome === "submitted" && reply.value?.yes === true;
    if (yes) await reporter.now();
    // With no signal: after a yes, the restore is BB Box's own work.
    return program.call("/v1/tools/answer", { form: id, yes }, { thread: threadId });
  }

  async function copy(
    errand: Copy | Fetch,
    workspace: Place | undefined,
    context: ToolContext,
  ): Promise<void> {
    await withFiles(
      bb,
      workspace && { ...workspace, rootPath: workspace.folder },
      lineFor(errand),
      (words) => program.succeed(words, { thread: context.threadId, signal: context.signal }),
      () => true,
    );
  }

  async function startThread(
    { machine, prompt, title }: StartThread,
    { projectId }: ToolContext,
  ): Promise<string> {
    const environment = {
      type: "host",
      hostId: machine,
      workspace: { type: "unmanaged", path: null },
    };
    const thread = await bb.sdk.threads.spawn({
      projectId,
      environment,
      prompt,
      ...(title ? { title } : {}),
    });
    await reporter.now().catch(reporter.warn);
    return `The new thread is ${thread.id}. `;
  }

  async function converse(
    tool: ToolDefinition,
    given: unknown,
    context: ToolContext,
  ): Promise<Answer> {
    // The rules must know who is on a box now.
    if (tool.effect !== "reads") await reporter.now();
    const workspace = await workspaceOf(bb, context.threadId);
    const frontEnd = { bb: { workspace: workspace?.folder ?? null } };
    const call = { name: tool.name, arguments: given ?? {}, frontEnd, canAsk: true };
    let step = await program.call<Step>("/v1/tools/call", call, {
      thread: context.threadId,
      project: context.projectId,
      signal: context.signal,
    });
    const wasAsked = step.step === "form";
    while (step.step === "form") step = await ask(step, context).catch(failed);
    // After a form the agent is idle, and BB wakes it only for a success.
    if (step.step === "answer") return { text: step.text, isError: step.isError && !wasAsked };
    if (step.errand.kind === "copy" || step.errand.kind === "fetch")
      return copy(step.errand, workspace, context).then(() => step.answer);
    if (step.errand.kind === "read") {
      if (workspace === undefined) return step.answer;
      const { files, ...others } = call.arguments as { files?: object };
      const found = { ...files, ...(await readForTool(bb, workspace, step.errand)) };
      return converse(tool, { ...others, folder: step.errand.folder, files: found }, context);
    }
    return { ...step.answer, text: (await startThread(step.errand, context)) + step.answer.text };
  }

  for (const tool of tools) {
    const { name, description, parameters } = tool;
    const execute = async (given: unknown, context: ToolContext): Promise<ToolResult> => {
      const { text, isError } = await converse(tool, given, context).catch(failed);
      return { content: [{ type: "text", text }], isError };
    };
    bb.agents.registerTool({ name, description, parameters, execute });
  }
}
