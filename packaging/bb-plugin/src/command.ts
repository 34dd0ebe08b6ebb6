// `bb box X` is `bb-box X`, with one answer at the end in place of a stream.

import type { Bb, CommandContext, CommandResult } from "./bb.ts";
import { type CallersFile, withFiles, workspaceOf } from "./files.ts";
import { Failure, type Program } from "./program.ts";
import type { Reporter } from "./reporter.ts";

export function registerCommand(
  bb: Bb,
  program: Program,
  reporter: Reporter,
  commands: unknown[],
): void {
  async function relay(words: string[], context: CommandContext): Promise<CommandResult> {
    const { threadId: thread, projectId: project, signal } = context;
    const files = await program.ask<CallersFile[]>(["plan", "--", ...words]);
    const workspace = thread && files.length > 0 ? await workspaceOf(bb, thread) : undefined;
    const place = workspace && { ...workspace, folder: context.cwd ?? workspace.folder };
    // If the controller is down, the command itself says so.
    await reporter.now().catch(reporter.warn);
    return withFiles(
      bb,
      place,
      { words, files },
      (local, cwd) => program.run(local, { thread, project, signal, cwd }),
      (result) => result.exitCode === 0,
    );
  }

  bb.cli.register({
    name: "box",
    summary: "Machines that can be snapshotted, restored with an undo, and forked",
    commands,
    rendersHelp: true,
    run: (words, context) =>
      relay(words, context).catch((error) => {
        const failure = Failure.of(error);
        return { exitCode: failure.exitCode, stdout: "", stderr: `${failure}\n` };
      }),
  });
}
