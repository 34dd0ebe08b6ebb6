import { test } from "node:test";
import { api, json } from "../agents/install.js";
import { open, page } from "../web/browser.js";
import { median, operationId, send, timed } from "./timing.js";

const ROUNDS = 21;
const { id } = json("status", "timed", "--thread", "timed");
const link = json("web");
const cookie = (await send(link.url)).headers["set-cookie"][0].split(";")[0];

/** Resolves when the operation has ended. */
function rename(round, view) {
  const change = { kind: "edit", snapshot, edit: { rename: `${view} ${round}` } };
  return api("/v1/operations/begin", {
    id: operationId(),
    request: { operation: "change", box: { name: id }, change },
  });
}
const snapshot = json("snapshot", "take", id).id;

test("a page's answer, just after a change", async () => {
  console.log("| Page | ms |\n|---|--:|");
  for (const query of [
    "view=snapshots",
    "view=snapshots&q=copy+upgrade&sort=box&page=99",
    "view=machines",
    "view=threads",
    `box=${id}`,
  ]) {
    const times = [];
    for (let round = 0; round < ROUNDS; round++) {
      await rename(round, "page");
      times.push(await timed(() => send(`${link.page}?${query}`, { cookie })));
    }
    console.log(`| ${query} | ${median(times).toFixed(1)} |`);
  }
});

test("from an operation's end to its showing in Chromium", async () => {
  for (const [view, query] of [
    ["box", `?box=${id}`],
    ["tab", "?view=snapshots"],
  ]) {
    await open(query);
    const times = [];
    for (let round = 0; round < ROUNDS; round++) {
      const shown = page.waitForFunction(
        (text) => document.body.textContent.includes(text),
        `${view} ${round}`,
      );
      await rename(round, view);
      times.push(await timed(() => shown));
    }
    console.log(`| shown on the ${view} page | ${median(times).toFixed(0)} |`);
  }
});
