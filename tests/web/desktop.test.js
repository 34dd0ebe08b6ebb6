import assert from "node:assert/strict";
import { test } from "node:test";
import { attempt, cli, json, until } from "../agents/install.js";
import { examine, open, row } from "./browser.js";

const hasScreen = (box) =>
  until(
    `${box} has a desktop`,
    () => attempt(["run", box, "pgrep xterm && bb-box-picture"]).status === 0,
  );
const picture = (name) => row(name).locator("img").first();
async function sizeOf(name) {
  await picture(name).evaluate((image) => image.decode());
  return picture(name).evaluate((image) => [image.naturalWidth, image.naturalHeight]);
}

const { id } = json("acquire", "linux-desktop-cpu", "--name", "desk");

test("a take and an undo each get a picture of the screen", async () => {
  await hasScreen("desk");
  cli("snapshot", "take", "desk", "--name", "first");
  await open(`?box=${id}`);
  assert.deepEqual(await sizeOf("first"), [320, 200]);
  cli("snapshot", "restore", "desk", "first", "--replace");
  const undo = json("snapshot", "list", "desk").find((snapshot) => snapshot.undo);
  assert.deepEqual(await sizeOf(undo.name), [320, 200]);
  await hasScreen("desk");
  await examine("desktop");
});

test("a fork starts a desktop of its own", async () => {
  const holder = (box) => cli("run", box, "ps -o comm= -p $(cat /tmp/.X0-lock)");
  cli("run", "desk", "sudo sh -c 'echo 1 >/tmp/.X0-lock'");
  cli("snapshot", "take", "desk", "--name", "locked");
  cli("snapshot", "fork", "desk", "locked", "--name", "twin");
  await hasScreen("twin");
  assert.deepEqual([holder("desk"), holder("twin")], ["systemd", "Xtigervnc"]);
});

test("a take goes on without a picture that hangs, or that is none", async () => {
  for (const [name, script] of [
    ["hung", "sleep 600"],
    ["false", "echo not a picture"],
  ]) {
    cli("run", "desk", `printf '#!/bin/sh\\n${script}' | sudo tee /usr/local/bin/bb-box-picture`);
    cli("snapshot", "take", "desk", "--name", name);
    await row(name).waitFor();
  }
  assert.equal((await picture("hung").count()) + (await picture("false").count()), 0);
});
