// BB's way in to BB Box. It holds no rules: it passes calls on, and does what the controller asks.

import { homedir } from "node:os";
import { delimiter, join } from "node:path";
import type { Bb } from "./src/bb.ts";
import { registerCommand } from "./src/command.ts";
import { registerImageNames } from "./src/inputs.ts";
import { registerPage } from "./src/page.ts";
import { type Description, Program } from "./src/program.ts";
import { registerProviders } from "./src/providers.ts";
import { Reporter } from "./src/reporter.ts";
import { supervise } from "./src/supervisor.ts";
import { registerTools } from "./src/tools.ts";

const NEWS = [
  "thread.created",
  "thread.active",
  "thread.idle",
  "thread.failed",
  "thread.archived",
  "thread.unarchived",
  "thread.deleted",
  "experimental_host.deleted",
];

export default async function start(bb: Bb): Promise<void> {
  const settings = await bb.settings
    .define({
      program: { type: "string", label: "The bb-box program", default: "bb-box" },
      home: { type: "string", label: "BB_BOX_HOME, if it is not the default", default: "" },
      reportSeconds: { type: "number", label: "Seconds between looks at BB", default: 60 },
    })
    .get();
  const program = new Program(settings.program, {
    ...process.env,
    // A server's PATH seldom has the folder that cargo installs to.
    PATH: [process.env.PATH, join(homedir(), ".cargo/bin")].join(delimiter),
    BB_BOX_HOME: settings.home || process.env.BB_BOX_HOME,
  });

  let description: Description;
  try {
    description = await program.ask<Description>(["describe"]);
  } catch (error) {
    bb.status.needsConfiguration(`Install bb-box or set its path, then reload. ${error}`);
    return;
  }
  const reporter = new Reporter(bb, program);
  registerCommand(bb, program, reporter, description.commands);
  registerTools(bb, program, reporter, description.tools);
  registerPage(bb, program);
  registerImageNames(bb, program);
  registerProviders(bb, program, reporter);
  for (const name of NEWS) bb.events.on(name, () => reporter.soon());
  // Not here in the entry: on a reload, the old plugin is still alive.
  bb.background.service("controller", {
    start: (signal) => supervise(program, reporter, settings.reportSeconds, signal),
  });
}
