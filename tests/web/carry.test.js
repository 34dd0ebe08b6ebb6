// Import, export and move on the page, with a second host called far.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { machine } from "node:os";
import { test } from "node:test";
import { json } from "../agents/install.js";
import { button, dialog, examine, mishaps, open, page } from "./browser.js";

const sees = (text, within = page) => within.getByText(text).first().waitFor();
const listed = () => json("snapshot", "list", "--all").map(({ box, host }) => `${box} on ${host}`);

function skippable(content) {
  const opening = Buffer.from("5b2a4d1800000000", "hex");
  opening.writeUInt32LE(content.length, 4);
  return Buffer.concat([opening, content]);
}

/** Of an empty disk, so that it is carried in no time. */
function smallExport() {
  const manifest = JSON.stringify({
    name: "small",
    takenAt: "2026-10-01T10:00:00Z",
    boxName: "elk",
    kind: "linux",
    size: { cores: 1, memoryMib: 512, diskGib: 4 },
    architecture: machine(),
  });
  const start = Buffer.concat([
    skippable(Buffer.from(`bb-box snapshot 1\n${manifest}`)),
    execFileSync("zstd", { input: Buffer.alloc(1024) }),
  ]);
  return Buffer.concat([start, skippable(createHash("sha256").update(start).digest())]);
}

async function send(buffer) {
  const file = { name: "elk.tar.zst", mimeType: "application/zstd", buffer };
  await dialog.getByLabel("Exported file").setInputFiles(file);
  await button("Import", dialog).click();
}

async function choose(item) {
  await button("More for small").click();
  await page.getByRole("menuitem", { name: item }).click();
}

test("an import says what is wrong with its file, and takes a good one", async () => {
  await open("?view=snapshots");
  await button("Import…").click();
  await button("Import", dialog).click();
  await sees("No file is chosen", dialog);
  await examine("dialog-import");
  await send(Buffer.alloc(8 << 20, 7));
  await sees("not an exported snapshot", dialog);
  await send(smallExport());
  await sees("Imported “small”");
  assert.deepEqual(listed(), ["elk-import on local"]);
});

test("it moves to another host, and its export from there can be imported", async () => {
  await choose("Move…");
  await dialog.getByLabel("Listed under").fill("moved");
  await examine("dialog-move");
  await button("Move", dialog).click();
  await sees("Moved “small”");
  assert.deepEqual(listed(), ["moved on far"]);

  await page.getByRole("heading", { name: "elk-import" }).waitFor({ state: "detached" });
  const [download] = await Promise.all([page.waitForEvent("download"), choose("Export")]);
  assert.match(download.suggestedFilename(), /^moved-\w+\.tar\.zst$/);
  assert.equal(json("snapshot", "import", await download.path()).name, "small");
  assert.deepEqual(mishaps, []);
});
